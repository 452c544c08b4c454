#include "compiler/tune/tuner.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <set>

#include "compiler/driver/record_checks.h"
#include "compiler/driver/settings.h"
#include "compiler/tune/scratch.h"
#include "runtime/module/error.h"

namespace tkw::tune {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kTrialBurst = 0.002;
constexpr double kFinalBurst = 0.005;
constexpr int kFinalRounds = 5;
constexpr size_t kFinalists = 4;
/// The part of the budget before the final.
constexpr double kSearchPart = 0.85;
/// Options are tried on this many of the fastest sets of symbols, and then on each new best.
constexpr size_t kLeaders = 2;
constexpr int kMostDescents = 4;
/// A smaller gain over the untuned choice is noise, and the untuned choice ages better.
constexpr double kLeastGain = 1.01;
/// A trial that is slower than the best by more than this cannot win the final.
constexpr double kOutOfReach = 1.1;
/// An option that the model expects to cost this much is not tried.
constexpr double kHopeless = 1.3;

size_t count_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

class Tuner {
 public:
  Tuner(Jit& jit, size_t kernel, TestBench& bench, const Binding& binding, const Options& options)
      : jit_(jit),
        bench_(bench),
        binding_(binding),
        options_(options),
        variants_(jit.variant_set(kernel, *bench.device(), binding)),
        shape_(variants_.planned(shape_of(*bench.device(), binding))),
        scratch_(bench, variants_, binding) {}

  Tuning run() {
    const std::optional<Tuned> recorded = earlier_tuning();
    variants_.with_solver([&](solve::Solver& solver, Diagnostics& diagnostics) {
      enter(solver.rank(shape_, solver.usual_effort()).front());
      // So that a short search cannot replace a record with a worse one.
      if (const auto choice = recorded ? recorded_choice(solver, *recorded, diagnostics) : std::nullopt)
        enter(solver.consider(*choice, shape_));
      seeds_ = entrants_.size();
      const solve::Effort effort{.symbol_sets = options_.candidates, .compares_results = true};
      for (const solve::Candidate& candidate : solver.rank(shape_, effort)) {
        if (entrants_.size() < options_.candidates) enter(candidate);
      }
    });
    try_entrants();
    for (int descent = 0; descent < kMostDescents && !must_stop(kSearchPart); ++descent) {
      for (const size_t leader : fastest(descent == 0 ? kLeaders : 1)) enter_neighbours(leader);
      try_entrants();
    }
    tuning_.complete = !must_stop(kSearchPart);
    if (!bench_.counts()) run_final();
    keep_best();
    return std::move(tuning_);
  }

 private:
  struct Entrant {
    solve::Candidate candidate;
    Compiled code;
  };

  std::optional<Tuned> earlier_tuning() const {
    const Record file = options_.record ? read_record_if_any(*options_.record) : Record();
    const Tuned* entry = file.find(variants_.subject(), extents(), name_of(*bench_.device()));
    return entry != nullptr ? *entry : jit_.find_tuned(variants_, *bench_.device(), binding_);
  }

  std::map<std::string, int64_t> extents() const { return named_extents(variants_.kernel(), binding_.extents); }

  bool must_stop(double part) const {
    return stopped_ || std::chrono::duration<double>(Clock::now() - start_).count() > part * options_.seconds;
  }

  void enter(const solve::Candidate& candidate) {
    if (candidate.fits() && entered_.insert(candidate).second) entrants_.push_back({candidate});
  }

  void enter_neighbours(size_t leader) {
    variants_.with_solver([&](solve::Solver& solver, Diagnostics&) {
      for (const solve::Choice& choice : solver.neighbours(entrants_[leader].candidate, /*for_timing=*/true)) {
        if (must_stop(kSearchPart)) return;
        const solve::Candidate other = solver.consider(choice, shape_);
        if (other.fits() && other.estimate->seconds < kHopeless * tuning_.trials[leader].estimate) enter(other);
      }
    });
  }

  bool is_due(size_t index) const { return index < seeds_ || !must_stop(kSearchPart); }

  void try_entrants() {
    const size_t cores = count_cores();
    while (tuning_.trials.size() < entrants_.size() && is_due(tuning_.trials.size())) {
      const size_t begin = tuning_.trials.size();
      size_t end = std::min(entrants_.size(), begin + (2 * cores));
      compile(begin, end, cores);
      end = drop_repeats(begin, end);
      tuning_.planned = entrants_.size();
      for (size_t i = begin; i < end && is_due(i); ++i) try_entrant(entrants_[i]);
    }
  }

  /// Only as far as PTX, since the driver assembles one module at a time.
  void compile(size_t begin, size_t end, size_t cores) {
    std::atomic<size_t> next = begin;
    std::vector<std::future<void>> workers(std::min(cores, end - begin));
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, [&] {
        for (size_t i = next++; i < end && is_due(i); i = next++)
          entrants_[i].code = variants_.code(entrants_[i].candidate);
      });
    }
    for (std::future<void>& worker : workers) worker.get();
  }

  /// Many options change nothing in a given kernel. Gives the new `end`.
  size_t drop_repeats(size_t begin, size_t end) {
    for (size_t i = end; i-- > std::max(begin, seeds_);) {
      const std::shared_ptr<const Module> module = entrants_[i].code.module;
      const auto same = [&](const Entrant& each) {
        return each.code.module && each.code.module->text() == module->text();
      };
      if (!module || std::ranges::none_of(std::span(entrants_).first(i), same)) continue;
      entrants_.erase(entrants_.begin() + static_cast<int64_t>(i));
      --end;
    }
    return end;
  }

  /// The code for the GPU's usual target, if this one is `on_request` and the kernel fits the other too.
  std::optional<Compiled> usual_code() {
    if (bench_.counts() || !find_target(variants_.subject().target)->on_request) return std::nullopt;
    VariantSet& usual = jit_.retarget(variants_, *bench_.device(), default_target(bench_.device()->capability()));
    try {
      return usual.code(usual.choose(shape_, nullptr));
    } catch (const CompileError&) {
      return std::nullopt;
    }
  }

  void expect_results_of(const Compiled& untuned) {
    const std::optional<Compiled> usual = usual_code();
    scratch_.expect(usual.value_or(untuned));
    is_checked_ = usual.has_value();
    if (const std::string fault = usual ? scratch_.disagreement(untuned) : ""; !fault.empty()) {
      throw Error(fmt::format(
          "the code for {} is wrong on this GPU: {} of its usual target. Please send us the report of tools/card",
          variants_.subject().target, fault));
    }
  }

  /// Gives the fault, if the device refuses the code or its results are wrong.
  std::string check(const Compiled& code) {
    if (tuning_.trials.empty()) {
      expect_results_of(code);
      return {};
    }
    try {
      scratch_.load(code);
    } catch (const Error& error) {
      return error.what();
    }
    return scratch_.disagreement(code);
  }

  void try_entrant(const Entrant& entrant) {
    Settings settings;
    variants_.with_solver([&](solve::Solver& solver, Diagnostics&) {
      settings = settings_of(variants_.kernel(), without_idle_pins(solver, entrant.candidate));
    });
    Trial trial{
        .settings = std::move(settings), .estimate = entrant.candidate.estimate->seconds, .fault = check(entrant.code)};
    if (trial.fault.empty()) trial.cost = scratch_.cost(entrant.code, kTrialBurst);
    tuning_.trials.push_back(std::move(trial));
    const size_t before = std::exchange(tuning_.best, winner_among(fastest(1)));
    if (tuning_.trials.size() == seeds_ || (tuning_.trials.size() > seeds_ && tuning_.best != before)) keep_best();
    if (options_.progress && !stopped_) stopped_ = !options_.progress(tuning_);
  }

  /// The fastest trials that are within reach of the best, the fastest first.
  std::vector<size_t> fastest(size_t most) const {
    const std::vector<Trial>& trials = tuning_.trials;
    std::vector<size_t> order;
    for (size_t i = 0; i < trials.size(); ++i) {
      if (trials[i].fault.empty()) order.push_back(i);
    }
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(trials[i].cost, i); });
    order.resize(std::min(order.size(), most));
    const double reach = trials[order[0]].cost * kOutOfReach;
    std::erase_if(order, [&](size_t i) { return trials[i].cost > reach; });
    return order;
  }

  size_t winner_among(const std::vector<size_t>& indices) const {
    const size_t least = std::ranges::min(indices, {}, [&](size_t i) { return tuning_.trials[i].cost; });
    return tuning_.trials[least].cost * kLeastGain < tuning_.trials[0].cost ? least : 0;
  }

  /// A GPU slows as it warms, so the fastest few and the untuned choice are timed again, in turns.
  void run_final() {
    std::vector<size_t> finalists = fastest(kFinalists);
    if (std::ranges::count(finalists, 0) == 0) finalists.push_back(0);
    std::map<size_t, std::vector<double>> times;
    for (int round = 0; round < kFinalRounds && finalists.size() > 1 && !must_stop(1); ++round) {
      for (const size_t i : finalists) times[i].push_back(scratch_.cost(entrants_[i].code, kFinalBurst));
      std::ranges::rotate(finalists, finalists.begin() + 1);
    }
    for (auto& [index, each] : times) {
      std::ranges::sort(each);
      tuning_.trials[index].cost = each[each.size() / 2];
    }
    tuning_.best = winner_among(finalists);
  }

  void keep_best() {
    const double unit = bench_.counts() ? 0 : 1e6;
    const Tuned entry{.subject = variants_.subject(),
                      .gpu = name_of(*bench_.device()),
                      .extents = extents(),
                      .settings = tuning_.trials[tuning_.best].settings,
                      .microseconds = tuning_.trials[tuning_.best].cost * unit,
                      .untuned_microseconds = tuning_.trials[0].cost * unit,
                      .checked_code = is_checked_ ? fingerprint_of(entrants_[tuning_.best].code) : ""};
    jit_.add_tuned(entry);
    if (options_.record) add_to_record(*options_.record, entry);
  }

  Clock::time_point start_ = Clock::now();
  Jit& jit_;
  TestBench& bench_;
  const Binding& binding_;
  const Options& options_;
  VariantSet& variants_;
  cost::Shape shape_;
  Scratch scratch_;
  std::vector<Entrant> entrants_;  ///< The first are the trials so far.
  std::set<solve::Choice> entered_;
  size_t seeds_ = 0;  ///< Those that are tried whatever the budget.
  bool stopped_ = false;
  bool is_checked_ = false;  ///< Against `usual_code`.
  Tuning tuning_;
};

}  // namespace

Tuning tune(Jit& jit, size_t kernel, TestBench& bench, const Binding& binding, const Options& options) {
  return Tuner(jit, kernel, bench, binding, options).run();
}

}  // namespace tkw::tune
