#include "compiler/solve/solve.h"

#include <algorithm>
#include <deque>
#include <set>

#include "compiler/infer/passes.h"
#include "compiler/ir/verifier.h"
#include "compiler/solve/symbols.h"

namespace tkw::solve {
namespace {

constexpr size_t kMostSymbolChoices = 48;
constexpr size_t kMostRunsEach = 12;

/// Runs inference once, as far as the pass called `last`.
ir::Kernel run_passes(const Problem& problem, infer::Context& context, std::string_view last) {
  ir::Kernel kernel = problem.kernel;
  for (const infer::Pass& pass : infer::passes()) {
    pass.run(kernel, context);
    if (problem.verify) ir::verify(kernel, pass.name);
    if (pass.name == last) break;
  }
  return kernel;
}

/// The pins that take the next option of one decision that could relieve `refusal`, the latest decision first.
std::vector<Pins> next_tries(const Pins& pins, const infer::Choices& choices, Diag refusal) {
  std::vector<Pins> tries;
  for (const infer::Choices::Decision& decision : choices.decisions()) {
    const auto next = std::ranges::find(decision.options, decision.taken) + 1;
    if (next == decision.options.end() || std::ranges::count(decision.relieves, refusal) == 0) continue;
    (*tries.insert(tries.begin(), pins))[decision.key] = *next;
  }
  return tries;
}

class Search {
 public:
  explicit Search(const Problem& problem) : problem_(problem) {}

  Plan run() {
    const std::vector<std::vector<int64_t>> candidates =
        candidate_symbols(problem_.kernel, problem_.facts, kMostSymbolChoices);
    for (const bool last_resort : {false, true}) {
      for (const std::vector<int64_t>& symbols : candidates) {
        const infer::Knowledge known(problem_.kernel, problem_.facts, symbols);
        if (std::optional<ir::Kernel> kernel = search_choices(known, last_resort)) {
          return {std::move(*kernel), known, last_resort ? first_obstacle_ : std::nullopt, std::move(remarks_)};
        }
      }
    }
    throw infer::Refusal(refusal_.value());
  }

 private:
  std::optional<ir::Kernel> search_choices(const infer::Knowledge& known, bool last_resort) {
    std::deque<Pins> queue = {problem_.pins};
    std::set<Pins> seen;
    while (!queue.empty() && seen.size() < kMostRunsEach) {
      const Pins pins = std::move(queue.front());
      queue.pop_front();
      if (!seen.insert(pins).second) continue;
      infer::Context context{problem_.target, known, infer::Choices(pins), last_resort};
      try {
        ir::Kernel kernel = run_passes(problem_, context, {});
        remarks_ = std::move(context.remarks);
        check_honoured(problem_.pins, context.choices, kernel.loc);
        if (problem_.stop_after.empty()) return kernel;
        infer::Context again{problem_.target, known, context.choices, last_resort};
        return run_passes(problem_, again, problem_.stop_after);
      } catch (const infer::Refusal& refusal) {
        // The one to report is about the author's first choices, with every concession made.
        if (last_resort && !refusal_) refusal_ = refusal;
        if (!last_resort && !first_obstacle_) first_obstacle_ = refusal.diagnostic;
        for (Pins& next : next_tries(pins, context.choices, refusal.diagnostic.kind)) {
          if (std::ranges::includes(next, problem_.pins)) queue.push_back(std::move(next));
        }
      }
    }
    return std::nullopt;
  }

  const Problem& problem_;
  std::optional<infer::Refusal> refusal_;
  std::optional<Diagnostic> first_obstacle_;
  std::vector<infer::Remark> remarks_;
};

}  // namespace

Plan solve(const Problem& problem) { return Search(problem).run(); }

}  // namespace tkw::solve
