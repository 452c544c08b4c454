#include "compiler/tune/program_tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "compiler/analysis/batch.h"
#include "compiler/driver/symbols.h"
#include "compiler/jit/steps.h"
#include "compiler/tune/scratch.h"
#include "runtime/program/plan.h"

namespace tkw::tune {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kBurst = 0.002;

/// Stages that one entry of a tuning record would cover.
struct Kind {
  std::string label;
  int count = 0;
  Trial best;  ///< So far. It has no settings while it is the untuned choice.
};

class ProgramTuner {
 public:
  using Planner = std::function<program::Plan(const Binding&)>;

  ProgramTuner(Jit& jit, Signature signature, Planner planner, TestBench& bench, const Binding& binding,
               const Options& options)
      : jit_(jit),
        signature_(std::move(signature)),
        planner_(std::move(planner)),
        bench_(bench),
        binding_(binding),
        options_(options) {}

  Tuning run() && {
    run_on_copies([&](Kind& kind, size_t kernel, const Binding& binding) {
      if (kind.count++ > 0) return;
      const Selection untuned = jit_.select(kernel, *bench_.device(), binding);
      kind.best.cost = Scratch(bench_, *untuned.variants, binding).cost(untuned.code(), kBurst);
      untuned.variants->with_solver([&](solve::Solver& solver, Diagnostics&) {
        kind.best.estimate =
            solver.consider(untuned.choice, shape_of(*bench_.device(), binding)).estimate.value().seconds;
      });
    });
    add_trial();
    untuned_left_ = tuning_.trials[0].cost;
    std::set<const Kind*> tuned;
    run_on_copies([&](Kind& kind, size_t kernel, const Binding& binding) {
      if (tuned.insert(&kind).second && !stopped_) tune_kind(kind, kernel, binding);
    });
    tuning_.best = tuning_.trials.size();
    tuning_.complete = complete_ && !stopped_;
    add_trial();
    return std::move(tuning_);
  }

 private:
  /// Runs the stages on copies of the tensors that they write, and shows each to `visit` first.
  void run_on_copies(const std::function<void(Kind&, size_t kernel, const Binding&)>& visit) {
    std::vector<std::shared_ptr<void>> memory;
    const auto allocate = [&](int64_t bytes) {
      return reinterpret_cast<uint64_t>(memory.emplace_back(bench_.allocate(bytes)).get());
    };
    const std::shared_ptr<Device> device = bench_.device();
    DeviceChecks checks(bench_, default_target(device->capability()));
    Binding copy = binding_;
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      if (signature_.parameters[i].access == Access::In || binding_.tensor(i).empty()) continue;
      uint64_t& address = std::get<TensorView>(copy.arguments[i]).address;
      const auto [begin, end] = byte_range(binding_.tensor(i)).value();
      const uint64_t from = address + begin;
      const uint64_t to = allocate(program::kAlignment + end - begin) + (from % program::kAlignment);
      bench_.run(checks.copy(from, to, end - begin));
      address = to - begin;
    }
    const program::Plan plan = planner_(copy);
    const uint64_t workspace = allocate(plan.workspace_bytes + 1);
    for (const program::Step& step : plan.steps) {
      const Binding binding = plan.binding_in(step, workspace);
      visit(kind_of(step.kernel, binding), step.kernel, binding);
      bench_.run(step.code.prepare(device, binding));
    }
  }

  Kind& kind_of(size_t kernel, const Binding& binding) {
    const VariantSet& variants = jit_.variant_set(kernel, *bench_.device(), binding);
    std::vector<int64_t> classes;
    for (const int64_t extent : analysis::without_batch(variants.kernel(), binding.extents))
      classes.push_back(cost::class_of(extent, Tuned::kClassBits).most);
    const auto [entry, is_new] = kinds_.try_emplace({&variants, std::move(classes)});
    const std::string& name = variants.kernel().name;
    if (is_new) entry->second.label = ++uses_[name] > 1 ? fmt::format("{}#{}", name, uses_[name]) : name;
    return entry->second;
  }

  void tune_kind(Kind& kind, size_t kernel, const Binding& binding) {
    const Trial untuned = kind.best;
    const double seconds_left = options_.seconds - std::chrono::duration<double>(Clock::now() - start_).count();
    Options own = options_;
    own.seconds = seconds_left * kind.count * untuned.cost / untuned_left_;
    untuned_left_ -= kind.count * untuned.cost;
    own.progress = [&](const Tuning& so_far) {
      kind.best = so_far.trials.back();
      add_trial(so_far.planned - so_far.trials.size());
      return !stopped_;
    };
    const Tuning found = tune(jit_, kernel, bench_, binding, own);
    complete_ &= found.complete;
    kind.best = found.trials[found.best];
    // The GPU's speed has moved since the stage was first timed.
    kind.best.cost *= untuned.cost / found.trials[0].cost;
    if (found.best == 0) kind.best = untuned;
  }

  /// Of the stages as they now are.
  void add_trial(size_t in_line = 0) {
    Trial& sum = tuning_.trials.emplace_back();
    for (const auto& [key, kind] : kinds_) {
      for (const auto& [name, value] : kind.best.settings) sum.settings[fmt::format("{}.{}", kind.label, name)] = value;
      sum.estimate += kind.count * kind.best.estimate;
      sum.cost += kind.count * kind.best.cost;
      sum.fault += kind.best.fault;
    }
    if (!sum.fault.empty()) sum.cost = 0;
    tuning_.planned = tuning_.trials.size() + in_line;
    if (options_.progress && !stopped_) stopped_ = !options_.progress(tuning_);
  }

  Clock::time_point start_ = Clock::now();
  Jit& jit_;
  Signature signature_;
  Planner planner_;
  TestBench& bench_;
  const Binding& binding_;
  const Options& options_;
  std::map<std::pair<const VariantSet*, std::vector<int64_t>>, Kind> kinds_;  ///< By the classes of their extents too.
  std::map<std::string, int> uses_;                                           ///< Of each kernel's name.
  double untuned_left_ = 0;  ///< The cost of the stages that are still to tune.
  bool complete_ = true;
  bool stopped_ = false;
  Tuning tuning_;
};

}  // namespace

Tuning tune_program(Jit& jit, program::Callable program, TestBench& bench, const Binding& binding,
                    const Options& options) {
  program.join = nullptr;
  const auto planner = [&](const Binding& copy) { return make_plan(program, *bench.device(), copy); };
  return ProgramTuner(jit, program.definition().signature, planner, bench, binding, options).run();
}

Tuning tune_kernel(Jit& jit, size_t kernel, TestBench& bench, const Binding& binding, const Options& options) {
  const auto compile = [&](const program::Stage& stage, program::Expansion& expansion, const Device& device) {
    return steps_of(jit, kernel, device, stage.binding, expansion);
  };
  const auto planner = [&](const Binding& copy) { return program::make_plan(compile, *bench.device(), copy); };
  if (planner(binding).is_plain()) return tune(jit, kernel, bench, binding, options);
  return ProgramTuner(jit, pinned_signature(jit.compilation().kernel(kernel)), planner, bench, binding, options).run();
}

}  // namespace tkw::tune
