#include "compiler/jit/programs.h"

#include <algorithm>
#include <cmath>

#include "compiler/cost/costs.h"
#include "compiler/jit/links.h"
#include "compiler/jit/steps.h"
#include "compiler/support/arithmetic.h"

namespace tkw {
namespace {

using program::Joining;
using program::Plan;
using program::Step;

/// A joined kernel has the code of each of its stages, and a ticket for each of their workgroups.
constexpr int kMostJoined = 8;
constexpr int64_t kMostWorkgroups = 1 << 24;

// In seconds, on an H100.
/// To zero the counters, before the first joined launch.
constexpr double kZeroingSeconds = 1.5e-6;
/// For a block to take a ticket, wait, publish its writes and signal.
constexpr double kWorkgroupSeconds = 2e-6;

/// Finds the runs of steps that are better joined, and joins them.
class Joiner {
 public:
  Joiner(Jit& jit, Plan& plan, const Device& device, Joining joining)
      : jit_(jit), plan_(plan), device_(device), joining_(joining) {
    for (const Step& step : plan.steps) {
      const Selection& selection = selections_.emplace_back(jit.select(step.kernel, device, step.binding));
      const cost::Shape shape = shape_of(device, step.binding);
      const bool is_piece = step.kernel >= jit.compilation().kernels().size();
      const bool has_own_target = selection.variants->options().target != jit.target_of(device);
      costs_.push_back(is_piece || has_own_target ? std::nullopt
                                                  : selection.variants->join_costs(selection.choice, shape));
      kernels_.push_back({selection.variants->kernel(), step.binding});
      multiprocessors_ = shape.multiprocessors > 0 ? shape.multiprocessors : costs_of(target()).multiprocessors;
    }
  }

  void run() {
    // The best gain from each step on, and the length of the run that starts there.
    const auto count = static_cast<int>(plan_.steps.size());
    std::vector<double> best(count + 1);
    std::vector<int> lengths(count, 1);
    for (int first = count - 1; first >= 0; --first) {
      best[first] = best[first + 1];
      const std::vector<double> gains = gains_from(first);
      for (int length = 2; length <= std::ssize(gains); ++length) {
        const double total = gains[length - 1] + best[first + length];
        if (total > best[first] || (total == best[first] && gains[length - 1] > 0))
          std::tie(best[first], lengths[first]) = std::pair(total, length);
      }
    }
    if (best[0] <= kZeroingSeconds) return;

    std::vector<Step> steps = {{}};
    for (int first = 0; first < count; first += lengths[first])
      steps.push_back(lengths[first] > 1 ? join(first, lengths[first]) : plan_.steps[first]);
    steps[0] = give_counters(steps);
    plan_.steps = std::move(steps);
  }

 private:
  const Target& target() const { return *find_target(selections_[0].variants->options().target); }

  /// The seconds saved by joining one, two, three… steps from `first`, for as many as can be.
  std::vector<double> gains_from(int first) const {
    std::vector<lower::Needs> needs;
    int64_t workgroups = 0;
    for (int step = first; step < std::min<int>(first + kMostJoined, std::ssize(costs_)) && costs_[step]; ++step) {
      const lower::Needs all = needs.empty() ? costs_[step]->needs : needs.back() | costs_[step]->needs;
      workgroups += costs_[step]->workgroups;
      if (all.blocks_on(target()) == 0 || workgroups > kMostWorkgroups) break;
      needs.push_back(all);
    }
    std::vector<double> gains(needs.size());
    if (joining_ == Joining::WhereItCan) {
      for (size_t more = 0; more < gains.size(); ++more) gains[more] = static_cast<double>(more);
      return gains;
    }
    // Links take long to find, and no gain is greater than it would be without any.
    const auto estimate = [&](std::span<const lower::Link> links) {
      for (size_t more = 1; more < gains.size(); ++more)
        gains[more] = gain_of(std::span(costs_).subspan(first, more + 1), needs[more].blocks_on(target()), links);
      return std::ranges::any_of(gains, [](double gain) { return gain > 0; });
    };
    if (estimate({})) estimate(find_links(std::span(kernels_).subspan(first, gains.size())));
    return gains;
  }

  /// Launches leave multiprocessors idle in their last rounds. Joined, the next stage fills those, unless it must wait
  /// for all of this one.
  double gain_of(std::span<const std::optional<JoinCosts>> stages, int resident,
                 std::span<const lower::Link> links) const {
    double gain = 0;
    for (int i = 0; i < std::ssize(stages); ++i) {
      const JoinCosts& stage = *stages[i];
      const double each = static_cast<double>(stage.workgroups) / multiprocessors_;
      const double rounds = std::ceil(each / resident);
      const double crowding = std::max(1.0, std::min<double>(stage.resident, std::ceil(each)) / resident);
      const auto holds_up_all = [&](const lower::Link& link) { return link.from == i && link.dims.empty(); };
      const bool is_filled = i + 1 < std::ssize(stages) && rounds > 1 && std::ranges::none_of(links, holds_up_all);
      gain += stage.apart - (stage.joined * crowding * (is_filled ? stage.fullness : 1)) - (rounds * kWorkgroupSeconds);
    }
    return gain;
  }

  /// Its counters have their extent, but no address yet.
  Step join(int first, int count) const {
    const std::span members = std::span(plan_.steps).subspan(first, count);
    Step step{.code = jit_.join(std::span(selections_).subspan(first, count),
                                find_links(std::span(kernels_).subspan(first, count))),
              .first_stage = members.front().first_stage,
              .stage_count = members.back().first_stage + 1 - members.front().first_stage};
    Binding& binding = step.binding;
    for (const Step& member : members) {
      std::ranges::copy(member.binding.extents, std::back_inserter(binding.extents));
      std::ranges::copy(member.binding.arguments, std::back_inserter(binding.arguments));
    }
    binding.extents.push_back(binding.evaluate_integer(step.signature().dims.back().extent.value()));
    return step;
  }

  /// The counters of all joined steps are one temp. Gives the step that zeroes it.
  Step give_counters(std::vector<Step>& steps) const {
    const auto vector_at = [](uint64_t address, int64_t length) {
      return TensorView::dense(address, Element::I32, {&length, 1});
    };
    int64_t total = 0;
    for (const Step& step : steps) total += step.stage_count > 1 ? step.binding.extents.back() : 0;
    const uint64_t start = plan_.expansion.allocate("counters", total * storage_bytes(Element::I32));
    uint64_t next = start;
    for (Step& step : steps) {
      if (step.stage_count <= 1) continue;
      step.binding.arguments.emplace_back(vector_at(next, step.binding.extents.back()));
      next += step.binding.extents.back() * storage_bytes(Element::I32);
    }
    const Compilation& compilation = jit_.compilation();
    const int fill = compilation.counter_fill();
    const std::array<Argument, 2> arguments = {Number(int64_t{0}), vector_at(start, total)};
    Binding binding = bind_arguments(compilation.library()->kernels.at(fill), arguments);
    return {jit_.compile(compilation.index_of_stage(fill), device_, binding), std::move(binding), 0, 0};
  }

  Jit& jit_;
  Plan& plan_;
  const Device& device_;
  Joining joining_;
  double multiprocessors_ = 0;
  // For each step.
  std::vector<Selection> selections_;
  std::vector<std::optional<JoinCosts>> costs_;
  std::vector<BoundKernel> kernels_;
};

}  // namespace

std::vector<program::Callable> callables_of(const std::shared_ptr<Jit>& jit) {
  const auto compile = [jit](const program::Stage& stage, program::Expansion& expansion, const Device& device) {
    return steps_of(*jit, jit->compilation().index_of_stage(stage.kernel), device, stage.binding, expansion);
  };
  const auto join = [jit](Plan& plan, const Device& device, Joining joining) {
    if (plan.steps.size() > 1) Joiner(*jit, plan, device, joining).run();
  };
  const std::shared_ptr<const program::Library>& library = jit->compilation().library();
  std::vector<program::Callable> callables;
  for (int program = 0; program < std::ssize(library->programs); ++program) {
    if (library->programs[program]->is_exported) callables.push_back({library, program, compile, join});
  }
  return callables;
}

}  // namespace tkw
