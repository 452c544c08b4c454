#include "compiler/editor/inference.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/driver/derivation.h"
#include "compiler/explain/explain.h"
#include "compiler/explain/words.h"

namespace tkw::editor {
namespace {

using explain::KernelReport;
using explain::Section;

/// For a whole dimension that only the arguments would give an extent. It is the usual size of a head.
constexpr const char* kAssumedExtent = "128";

class KernelInference {
 public:
  KernelInference(const Analysis& analysis, const Symbol& kernel, const std::string& target, Inferences& found)
      : analysis_(analysis), kernel_(kernel), input_(analysis.input()), found_(found) {
    input_.kernel = kernel.name;
    request_.code.target = target;
  }

  void run() {
    for (;;) {
      try {
        const Compilation compilation(input_);
        const KernelJob job = job_ahead_of_time(compilation, 0, {}, request_.code);
        return take(explain::report_on(job, compilation.diagnostics().sources, request_));
      } catch (const CompileError& error) {
        const Diagnostic& refusal = error.diagnostics().all().back();
        if (refusal.kind == Diag::UnboundedDimension && assume_extent(refusal.loc)) continue;
        // With a guess for an extent, the fault may be the guess's.
        if (assumed_.empty()) add_refusal(refusal);
        return;
      }
    }
  }

 private:
  bool is_in_main_file(SourceLoc loc) const { return loc.file == FileId(0); }

  bool assume_extent(SourceLoc dim) {
    if (!is_in_main_file(dim)) return false;
    const std::string& name = analysis_[analysis_.spot_at(dim)].text;
    assumed_.push_back(fmt::format("{} = {}", name, kAssumedExtent));
    return input_.defines.emplace(name, kAssumedExtent).second;
  }

  void add(Diagnostic diagnostic) {
    const SourceLoc name = analysis_[kernel_.spot].loc;
    if (!diagnostic.loc.file) diagnostic.loc = name;
    if (!is_in_main_file(diagnostic.loc)) diagnostic.note(name, "in this kernel");
    found_.marks.push_back(analysis_.mark_of(diagnostic));
  }

  /// It is no error, since other targets and extents may serve.
  void add_refusal(Diagnostic refusal) {
    refusal.severity = Severity::Warning;
    refusal.message = fmt::format("on {}, {}", request_.code.target, refusal.message);
    add(std::move(refusal));
  }

  /// The symbol that a report calls `name` at `loc`. Values of functions go by names such as `gelu.t`.
  const Symbol* symbol_for(std::string_view name, SourceLoc loc) const {
    const Names& names = analysis_.names();
    const size_t dot = name.find('.');
    const Symbol* owner = dot == std::string_view::npos ? &kernel_ : names.look_up({}, name.substr(0, dot));
    if (owner == nullptr) return nullptr;
    name.remove_prefix(dot + 1);
    const bool has_place = loc.file == FileId(owner->spot.file) && names.owner_of(analysis_.spot_at(loc)) == owner;
    if (has_place) {
      const Spot spot = analysis_.spot_at(loc);
      const int next = end_of_statement(analysis_.file(spot.file), spot.token);
      if (const Symbol* symbol = names.look_up({spot.file, next}, name)) return symbol;
    }
    for (auto entry = names.symbols().upper_bound(owner->spot);
         entry != names.symbols().end() && entry->second.owner == owner; ++entry) {
      if (entry->second.name == name) return &entry->second;
    }
    return nullptr;
  }

  void add_fact(const Section::Row& row, const std::string& fact) {
    if (const Symbol* symbol = symbol_for(row.cells[0], row.loc)) explain::add_once(found_.facts[symbol], fact);
  }

  void take(const KernelReport& report) {
    const std::string assuming = assumed_.empty() ? "" : ", assuming " + explain::joined(assumed_);
    found_.premises[&kernel_] = fmt::format("Inferred {}{}.", report.headline, assuming);
    for (const passes::Remark& remark : report.remarks) {
      add({.severity = Severity::Remark,
           .loc = remark.loc,
           .message =
               fmt::format("{}, because {} (on {}{})", remark.missed, remark.cause, request_.code.target, assuming),
           .remedy = remark.remedy});
    }
    for (const Section::Row& row : report.summary.rows) {
      if (!row.cells[0].starts_with("--")) found_.facts[&kernel_].push_back(row.cells[0] + ": " + row.cells[1]);
    }
    for (const Section::Row& row : report.values.rows) {
      const std::string layout = row.cells[3].empty() ? "" : fmt::format(", as `{}`", row.cells[3]);
      add_fact(row, fmt::format("`{}`, home: {}{}", row.cells[1], row.cells[2], layout));
    }
    for (const Section::Row& row : report.products.rows) add_fact(row, fmt::format("product: `{}`", row.cells[1]));
    for (const Section::Row& row : report.transfers.rows) add_fact(row, row.cells[1] + ": " + row.cells[2]);
    for (const Section::Row& row : report.dimensions.rows)
      add_fact(row, "cut: " + row.cells[1] + (row.cells[2].empty() ? "" : "; tile: " + row.cells[2]));
    for (const Section::Row& row : report.symbols.rows)
      add_fact(row, fmt::format("{} is chosen: {}", row.cells[1], row.cells[2]));
  }

  const Analysis& analysis_;
  const Symbol& kernel_;
  sema::Input input_;
  explain::Request request_{.with_schedule = false};
  std::vector<std::string> assumed_;
  Inferences& found_;
};

}  // namespace

Inferences infer(const Analysis& analysis, const std::string& target, const std::function<bool()>& is_stale) {
  Inferences found;
  if (analysis.diagnostics().has_errors()) return found;
  for (const auto& [spot, symbol] : analysis.names().symbols()) {
    if (spot.file == 0 && symbol.kind == Symbol::Kind::Kernel && !is_stale())
      KernelInference(analysis, symbol, target, found).run();
  }
  return found;
}

}  // namespace tkw::editor
