#include "compiler/explain/schedule.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/explain/directives.h"
#include "compiler/explain/words.h"
#include "compiler/ir/printer.h"

namespace tkw::explain {
namespace {

using Directives = std::vector<Directive>;

Directive choose(std::string name, int64_t value) {
  return {.kind = Directive::Kind::Choose, .amount = Formula::integer(value), .word = std::move(name)};
}

/// All that lowering sees of some plans.
std::string fingerprint(std::span<const solve::Plan> plans) {
  std::string text;
  for (const solve::Plan& plan : plans) {
    Kernel kernel = plan.kernel;
    kernel.schedule.clear();
    text += print(kernel);
  }
  return text;
}

class ScheduleWriter {
 public:
  ScheduleWriter(const KernelJob& job, std::span<const solve::Plan> plans, const Target& target,
                 const CodeOptions& options)
      : job_(job),
        source_(*job.kernel),
        plan_(plans[0]),
        target_(target),
        options_(options),
        wanted_(fingerprint(plans)) {}

  std::string write() {
    for (const SymbolId id : source_.symbols.ids()) {
      const Symbol& symbol = source_.symbols[id];
      if (symbol.domain.size() > 1) kept_.push_back(choose(symbol.name, plan_.known.symbols()[id.index]));
    }
    for (const auto& [key, value] : job_.pins) kept_.push_back(choose(key, value));
    for (const Directive& own : source_.schedule) {
      const bool superseded = own.kind == Directive::Kind::Choose && is_decided(own);
      if ((own.target.empty() || own.target == target_.name) && !superseded) kept_.push_back(own);
    }
    // With its symbols fixed, the search may get further among the other choices than it did.
    if (!reproduces({})) std::ranges::copy(open_choices(plan_.decisions), std::back_inserter(kept_));
    const bool exact = reproduces({});
    const Directives left_out = keep_harmless(directives_of(plan_.kernel));
    keep_harmless(open_choices(decisions_));

    std::string text = fmt::format("schedule {} {{\n", target_.name);
    if (!exact) text += "  // These choices are the first variant's. Under them, another variant's code differs.\n";
    for (const Directive& directive : kept_) text += fmt::format("  {}\n", to_string(source_, directive));
    if (!left_out.empty())
      text += "  // These hold too, but stating them would change other choices or another variant.\n";
    for (const Directive& directive : left_out) text += fmt::format("  // {}\n", to_string(source_, directive));
    return text + "}\n";
  }

 private:
  bool is_decided(const Directive& directive) const {
    return std::ranges::any_of(kept_, [&](const Directive& other) { return compete(directive, other); });
  }

  Directives open_choices(const std::vector<infer::Choices::Decision>& decisions) const {
    Directives open;
    for (const infer::Choices::Decision& decision : decisions) {
      Directive directive = choose(decision.key, decision.taken);
      if (decision.options.size() > 1 && !is_decided(directive)) open.push_back(std::move(directive));
    }
    return open;
  }

  bool reproduces(const Directives& more) try {
    Kernel kernel = source_;
    kernel.schedule = kept_;
    kernel.schedule.insert(kernel.schedule.end(), more.begin(), more.end());
    KernelJob job = job_;
    job.kernel = &kernel;
    job.pins.clear();
    const std::vector<solve::Plan> plans = plans_of(job, target_, options_);
    if (fingerprint(plans) != wanted_) return false;
    decisions_ = plans[0].decisions;
    return true;
  } catch (const infer::Refusal&) {
    return false;
  }

  /// Keeps those of `tried` that change nothing, by bisection, and returns the others.
  Directives keep_harmless(Directives tried) {
    std::erase_if(tried, [&](const Directive& directive) { return is_decided(directive); });
    if (tried.empty() || reproduces(tried)) {
      kept_.insert(kept_.end(), tried.begin(), tried.end());
      return {};
    }
    if (tried.size() == 1) return tried;
    const auto middle = tried.begin() + (std::ssize(tried) / 2);
    Directives left_out = keep_harmless({tried.begin(), middle});
    std::ranges::move(keep_harmless({middle, tried.end()}), std::back_inserter(left_out));
    return left_out;
  }

  const KernelJob& job_;
  const Kernel& source_;
  const solve::Plan& plan_;
  const Target& target_;
  const CodeOptions& options_;
  std::string wanted_;
  Directives kept_;
  std::vector<infer::Choices::Decision> decisions_;  ///< That passes still make under `kept_`.
};

}  // namespace

std::string schedule_of(const KernelJob& job, std::span<const solve::Plan> plans, const Target& target,
                        const CodeOptions& options) {
  return ScheduleWriter(job, plans, target, options).write();
}

}  // namespace tkw::explain
