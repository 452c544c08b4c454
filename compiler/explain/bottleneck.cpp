#include "compiler/explain/bottleneck.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/explain/floor.h"
#include "compiler/explain/render.h"
#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

using cost::Count;
using cost::Term;
using cost::Work;

constexpr size_t kMostLines = 5;
constexpr double kClearGain = 1.2;
constexpr double kRoundingError = 1e-6;

std::string_view class_of(Term term) {
  switch (term) {
    case Term::TensorCores: return "tensor cores";
    case Term::Arithmetic:
    case Term::SpecialFunctions: return "issue";
    case Term::SharedMemory:
    case Term::Cache:
    case Term::Memory: return "memory";
    default: return "latency";
  }
}

Term bound_of(cost::Estimate estimate) {
  // Global memory runs beside all else, so a launch that it bounds takes little longer than it does.
  if (estimate[Term::Memory] < 0.7 * estimate.seconds) estimate[Term::Memory] = 0;
  // The terms leave out some waits, such as those between the starts of blocks.
  const Term largest = estimate.bound();
  return largest != Term::Launch && 3 * estimate[largest] < estimate.seconds ? Term::Latency : largest;
}

double bytes_of(const Work& work) {
  return work[Count::CopiedIn] - work[Count::Filled] + work[Count::Loaded] + work[Count::CopiedOut] +
         work[Count::Stored];
}

struct Advice {
  std::string cause;
  std::string remedy;
};

class Profile {
 public:
  Profile(const solve::Plan& plan, const Target& target, const Sources& sources)
      : kernel_(plan.kernel),
        estimate_(plan.estimate),
        extents_(plan.extents),
        costs_(costs_of(target)),
        sources_(sources),
        tally_(cost::tally(kernel_, plan.known, target, {extents_})),
        work_(cost::work_by_operation(kernel_, plan.known, target, {extents_})),
        floor_(floor_of(kernel_, target, tally_, work_)),
        bound_(bound_of(estimate_)) {
    std::map<std::pair<FileId, int>, Line> lines;
    for (const auto& [id, work] : work_) {
      const double cost = cost_of(kernel_[id], work);
      if (cost < kRoundingError) continue;
      const Op& cause = cost::cause_of_work(kernel_, kernel_[id]);
      const SourceLoc loc = cause.loc.line > 0 ? cause.loc : kernel_.loc;
      Line& line = lines[{loc.file, loc.line}];
      line.cost += cost;
      total_ += cost;
      if (cost > line.most) line = {loc, line.cost, &cause, cost};
    }
    for (const auto& [place, line] : lines) lines_.push_back(line);
    sort_by(lines_, [](const Line& line) { return -line.cost; });
  }

  Bottleneck run(const Resizer* resizer) const {
    Bottleneck result{.lines = {"Costliest lines", {"share", "source"}}};
    if (tally_.blocks == 0) return result;
    const std::string distance = floor_.distance_text(estimate_.seconds);
    result.summary = {{.cells = {"bound", bound_text()}}, {.cells = {"distance", distance}}};
    for (const Line& line : std::span(lines_).first(std::min(lines_.size(), kMostLines)))
      result.lines.rows.push_back({line.loc, {share_text(line), source_text(line.loc)}});
    result.lines.note = fmt::format("Shares of {}.", measure());
    if (!lines_.empty()) {
      const Line& top = lines_[0];
      result.summary.push_back(
          {.cells = {"costliest line", fmt::format("{}, with {} of {}: `{}`", line_text(sources_, top.loc),
                                                   share_text(top), measure(), source_text(top.loc))}});
    }
    if (floor_.is_far_below(estimate_.seconds)) {
      auto [cause, remedy] = advice();
      if (std::string sizes = resizer != nullptr ? better_sizes(*resizer) : ""; !sizes.empty())
        remedy = std::move(sizes);
      const bool blames_line = !lines_.empty() && !is_starved();
      result.remark = {blames_line ? lines_[0].loc : kernel_.loc, "the kernel takes " + distance, std::move(cause),
                       std::move(remedy)};
    }
    return result;
  }

 private:
  struct Line {
    SourceLoc loc;  ///< Of its costliest operation.
    double cost = 0;
    const Op* costliest = nullptr;
    double most = 0;
  };

  /// In a unit that suits the bound.
  double cost_of(const Op& op, const Work& work) const {
    const cost::Busy busy(work, costs_);
    switch (bound_) {
      case Term::TensorCores: return busy.tensor;
      case Term::Arithmetic: return busy.arithmetic;
      case Term::SpecialFunctions: return busy.special;
      case Term::SharedMemory: return busy.shared;
      case Term::Cache: return bytes_of(work);
      case Term::Memory: {
        if (!is_access(op.code)) return 0;
        const cost::Tally::Traffic& traffic = tally_.traffic[op.attributes.param.index];
        const bool stays_in_cache = traffic.footprint <= costs_.cache_bytes && traffic.requested > 0;
        return bytes_of(work) * (stays_in_cache ? least_bytes(tally_, traffic) / traffic.requested : 1);
      }
      default:
        return busy.tensor + busy.arithmetic + (bytes_of(work) / costs_.requested_bytes) +
               (work[Count::LoadWaits] * costs_.load_cycles) + (work[Count::Barriers] * costs_.barrier_cycles) +
               (work[Count::Drains] * costs_.drain_cycles) + (work[Count::Slots] * costs_.slot_cycles);
    }
  }

  std::string share_text(const Line& line) const { return fmt::format("{:.0f}%", 100 * line.cost / total_); }

  /// Without its indentation and its comment.
  std::string source_text(SourceLoc loc) const {
    constexpr size_t kLongest = 100;
    std::string_view line = sources_.line(loc);
    line = line.substr(0, std::min(line.find("//"), line.find("/*")));
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    std::string text(line.substr(0, kLongest));
    std::ranges::replace_if(text, [](char byte) { return byte < ' ' || byte > '~' || byte == '`'; }, ' ');
    return line.size() > kLongest ? text + " ..." : text;
  }

  std::string measure() const {
    switch (bound_) {
      case Term::TensorCores: return "the products";
      case Term::Arithmetic: return "the instructions";
      case Term::SpecialFunctions: return "the special functions";
      case Term::Latency:
      case Term::Launch: return "a workgroup's time";
      default: return fmt::format("the traffic in {}", bound_ == Term::Cache ? "the L2 cache" : name_of(bound_));
    }
  }

  std::string bound_text() const {
    if (class_of(bound_) == "latency")
      return bound_ == Term::Launch ? "latency: launching takes longer than the work"
                                    : "latency: waits keep every unit from being busy";
    return fmt::format("{}: {} alone would take {}, or {:.0f}% of the estimate", class_of(bound_), measure(),
                       time_text(estimate_[bound_]), std::min(100.0, 100 * estimate_[bound_] / estimate_.seconds));
  }

  bool is_starved() const { return estimate_.fullness < 0.5 && tally_.blocks < costs_.multiprocessors; }

  std::string better_sizes(const Resizer& resizer) const {
    const std::vector<Resized> tried = resizer.scaled_by({2, 8, 0.25});
    if (tried.empty() || tried[0].plan.estimate.seconds * kClearGain > estimate_.seconds) return {};
    return fmt::format("with {}, the estimate is {}", tried[0].constraints, time_text(tried[0].plan.estimate.seconds));
  }

  Advice advice() const {
    if (is_starved()) {
      return {
          fmt::format("it has {} for {} multiprocessors", count_of(estimate_.workgroups, "workgroup"),
                      costs_.multiprocessors),
          kernel_.grid.empty() ? "if the positions of some dimension are independent, cut it with `workgroup`" : ""};
    }
    const std::string share =
        lines_.empty() ? "" : fmt::format(", and this line has {} of {}", share_text(lines_[0]), measure());
    Advice found{fmt::format("it is bound by {}{}", class_of(bound_), share)};
    if (lines_.empty()) return found;
    const Op& op = *lines_[0].costliest;
    is_access(op.code) ? advise_on_access(op, found) : advise_on_instructions(op, found);
    advise_on_rows(found);
    return found;
  }

  void advise_on_access(const Op& access, Advice& advice) const {
    const Parameter& tensor = kernel_[access.attributes.param];
    const cost::Tally::Traffic& traffic = tally_.traffic[access.attributes.param.index];
    const double times = tally_.blocks * traffic.requested / std::max(traffic.footprint, 1.0);
    if (times >= 1.5 && class_of(bound_) == "memory")
      advice.cause += fmt::format(": `{}` is moved {:.0f} times over", tensor.name, times);
  }

  /// The resizer cannot try other sizes for a dimension that is cut without `by`.
  void advise_on_rows(Advice& advice) const {
    for (const ParamId id : kernel_.params.ids()) {
      const Parameter& tensor = kernel_[id];
      if (tensor.dims.empty() || tensor.subscripted) continue;
      const Dim& row = kernel_[DimId(tensor.dims.back())];
      const double seconds = tally_.traffic[id.index].footprint / costs_.memory_bytes_per_second;
      if (row.size > 1 || !(row.split || row.stepped) || extents_[tensor.dims.back()] == 1 ||
          seconds < floor_.seconds / 4)
        continue;
      advice.cause += fmt::format("; the rows of `{}` are taken one element at a time", tensor.name);
      advice.remedy =
          fmt::format("take many at once, as with `{} {} by 256`", row.stepped ? "tile" : "workgroup", row.name);
      return;
    }
  }

  void advise_on_instructions(const Op& op, Advice& advice) const {
    const bool divides = op.code == Opcode::Div || op.code == Opcode::Mod;
    if (op.code == Opcode::Uniform) {
      advice.cause += ": it draws random numbers";
    } else if (divides && is_float(kernel_.type(op.result()).element)) {
      advice.cause += ": it divides, with correct rounding";
      advice.remedy = "if many elements share the divisor, multiply by `1.0 / divisor`, which rounds twice";
    } else if (divides) {
      advice.cause += ": it divides integers";
      advice.remedy = "make the divisor a constant";
    }
    for (const DimId id : span_of(kernel_, op)) {
      const Dim& dim = kernel_[id];
      if (dim.size == 0 || 4 * dim.padded < 5 * dim.size || dim.name.starts_with('_')) continue;
      advice.cause += fmt::format("; `{}` is padded from {} to {}", dim.name, dim.size, dim.padded);
    }
  }

  const Kernel& kernel_;
  const cost::Estimate& estimate_;
  const std::vector<int64_t>& extents_;
  const Costs& costs_;
  const Sources& sources_;
  cost::Tally tally_;
  std::map<OpId, Work> work_;
  Floor floor_;
  Term bound_;
  std::vector<Line> lines_;  ///< The costliest first.
  double total_ = 0;
};

}  // namespace

Bottleneck bottleneck_of(const solve::Plan& plan, const Target& target, const Sources& sources,
                         const Resizer* resizer) {
  return Profile(plan, target, sources).run(resizer);
}

}  // namespace tkw::explain
