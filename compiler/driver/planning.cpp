#include "compiler/driver/planning.h"

#include <algorithm>

#include "compiler/driver/conditions.h"
#include "compiler/driver/record_checks.h"
#include "compiler/driver/regions.h"
#include "compiler/driver/settings.h"
#include "compiler/driver/specialise.h"
#include "compiler/solve/chosen.h"
#include "compiler/solve/conflict.h"

namespace tkw {
namespace {

using Kind = Formula::Kind;

/// A choice, and the shapes at which a launch takes it.
struct Pick {
  solve::Choice choice;
  cost::Shape shape;                         ///< The first of them.
  std::vector<solve::Candidate> candidates;  ///< At that shape, unless it comes from a record.
  std::vector<Formula> recorded;             ///< Conditions, of which one must hold,
  std::vector<Formula> nearest;              ///< or else one of these and no recorded one of any pick.
};

/// Chooses for one set of facts.
class Picker {
 public:
  Picker(const KernelJob& job, const ir::Facts& facts, solve::Solver& solver)
      : job_(job), facts_(facts), solver_(solver) {}

  void add_recorded(const Record& record, Diagnostics& diagnostics) {
    const Tunable subject = tunable_of(*job_.kernel, job_.defines, facts_, std::string(solver_.problem().target.name));
    for (const Tuned& entry : record.entries) {
      const Tuned* preferred = record.find(subject, entry.extents, {});
      if (entry.subject != subject || (preferred != nullptr && preferred != &entry)) continue;
      const std::optional<Region> region = region_of(*job_.kernel, entry);
      if (!region) continue;
      const cost::Shape shape = solver_.shape_with(region->extents);
      // A static extent may be of another class.
      if (!entry.covers(named_extents(*job_.kernel, shape.extents))) continue;
      if (const std::optional<solve::Choice> choice = recorded_choice(solver_, entry, diagnostics)) {
        pick(*choice, shape).recorded.push_back(region->condition);
        all_recorded_.push_back(region->condition);
      }
    }
  }

  void add_sizes(const Sizes& sizes) {
    for (const Region& region : regions_around(*job_.kernel, sizes)) {
      const cost::Shape shape = solver_.shape_with(region.extents);
      std::vector<solve::Candidate> candidates = solver_.rank(shape, solver_.usual_effort());
      Pick& best = pick(candidates[0], shape);
      if (best.recorded.empty() && best.nearest.empty()) best.candidates = std::move(candidates);
      best.nearest.push_back(region.condition);
      last_ = best.choice;
    }
  }

  /// The pick for the largest sizes comes last, and takes whatever the others leave.
  void add_variants(std::vector<PlannedVariant>& variants, const CodeOptions& options) {
    const auto last = std::ranges::find(picks_, last_, &Pick::choice);
    std::rotate(last, last + 1, picks_.end());
    const Formula unrecorded = Formula::apply(Kind::Not, {any_of(all_recorded_)});
    for (Pick& each : picks_) {
      PlannedVariant& variant = variants.emplace_back(PlannedVariant{
          solver_.plan(each.choice, each.shape, options.stop_after), facts_, conditions_of(*job_.kernel, facts_)});
      if (!each.candidates.empty()) variant.plan.candidates = std::move(each.candidates);
      if (each.choice == last_) continue;
      if (!each.nearest.empty()) each.recorded.push_back(all_of({any_of(each.nearest), unrecorded}));
      variant.conditions.insert(variant.conditions.begin(), any_of(each.recorded));
    }
  }

 private:
  Pick& pick(const solve::Choice& choice, const cost::Shape& shape) {
    const auto found = std::ranges::find(picks_, choice, &Pick::choice);
    return found != picks_.end() ? *found : picks_.emplace_back(Pick{choice, shape});
  }

  const KernelJob& job_;
  const ir::Facts& facts_;
  solve::Solver& solver_;
  std::vector<Pick> picks_;
  std::vector<Formula> all_recorded_;
  solve::Choice last_;
};

std::unique_ptr<solve::Solver> solve_or_blame(const solve::Problem& problem) {
  try {
    return std::make_unique<solve::Solver>(problem);
  } catch (passes::Refusal& refusal) {
    solve::name_conflicts(problem, refusal.diagnostic);
    throw;
  }
}

}  // namespace

std::unique_ptr<solve::Solver> make_solver(const ir::Kernel& kernel, const ir::Facts& facts, const solve::Pins& pins,
                                           const Target& target, bool verify) {
  solve::Problem problem{kernel, target, facts, pins, verify};
  problem.pins = solve::take_choices(problem.kernel, target, pins);
  ir::Facts dense = facts_ahead_of_time(kernel).front();
  dense.extents = facts.extents;
  if ((problem.kernel.schedule.empty() && problem.pins.empty()) || dense == facts) return solve_or_blame(problem);
  try {
    return std::make_unique<solve::Solver>(problem);
  } catch (const passes::Refusal&) {
    solve_or_blame({problem.kernel, target, dense, problem.pins, verify});
    problem.kernel.schedule.clear();
    problem.pins.clear();
    return solve_or_blame(problem);
  }
}

std::vector<PlannedVariant> plan_kernel(const KernelJob& job, const Target& target, const CodeOptions& options,
                                        Diagnostics& diagnostics) {
  const Sizes& sizes = job.stage || !job.sizes.empty() ? job.sizes : options.sizes;
  ir::Kernel kernel = *job.kernel;
  std::vector<PlannedVariant> variants;
  for (const ir::Facts& facts : job.variants) {
    // The variant that relies on nothing is only a fallback, so it keeps the symbols of the last if they fit.
    const bool falls_back = !variants.empty() && facts.tensors.empty();
    if (falls_back) {
      for (const ir::SymbolId id : kernel.symbols.ids()) {
        std::vector<int64_t>& domain = kernel.symbols[id].domain;
        const int64_t last = variants.back().plan.known.symbols()[id.index];
        std::erase_if(domain, [&](int64_t each) { return each >= last || kernel.symbols[id].unproved || job.choice; });
        domain.insert(domain.begin(), last);
      }
      // Each of its elements has an address of its own, and copies of a step would hold them all at once.
      std::erase_if(kernel.schedule,
                    [](const ir::Directive& each) { return each.kind == ir::Directive::Kind::Unroll; });
    }
    const std::unique_ptr<solve::Solver> solver = make_solver(kernel, facts, job.pins, target, options.verify);
    if (falls_back || job.choice) {
      const solve::Choice choice = job.choice.value_or(solver->first());
      const cost::Shape shape = solver->shape_with(regions_around(kernel, sizes).back().extents);
      variants.push_back({solver->plan(choice, shape, options.stop_after), facts, conditions_of(kernel, facts)});
      continue;
    }
    Picker picker(job, facts, *solver);
    if (options.tuning) picker.add_recorded(*options.tuning, diagnostics);
    picker.add_sizes(sizes);
    picker.add_variants(variants, options);
  }
  return variants;
}

std::vector<solve::Plan> plans_of(const KernelJob& job, const Target& target, const CodeOptions& options) {
  Diagnostics ignored;
  std::vector<solve::Plan> plans;
  for (PlannedVariant& variant : plan_kernel(job, target, options, ignored)) plans.push_back(std::move(variant.plan));
  return plans;
}

}  // namespace tkw
