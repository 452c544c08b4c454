// Finds each `while` that only counts, so that it is pipelined like a `for`. Then computes from a loop's counter each
// integer that gains the same at every step, so that an offset which the source carries is as plain as a position.
//
// Requires that what a loop leaves unchanged has been hoisted. Guarantees the same steps in the same order.
//
//     while %start { %k -> yield (lt %k, %end) } { %k -> yield (add %k, 64) }
//     becomes     loop 0, (ceil_div (sub %end, %start), 64), 1 { %i -> %k = add %start, (mul %i, 64) }

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/analysis/indexing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

constexpr int64_t kLongestStep = int64_t{1} << 30;

/// The side of a `While`'s comparison that moves, and the side that does not.
struct Counter {
  ValueId value;
  int64_t step = 0;
  ValueId bound;
  bool reaches_bound = false;  ///< A step runs at the bound itself.
};

const std::vector<ValueId>& yields_of(const Kernel& kernel, BlockId region) {
  return kernel[kernel[region].ops.back()].operands;
}

/// What each step adds to an integer, or subtracts: `Add` or `Sub`, with an amount that the loop does not change.
using Gains = std::vector<std::pair<Opcode, ValueId>>;

/// None if a step does anything else to it.
Gains gains_of(const Kernel& kernel, const Structure& structure, const Carried& carried) {
  if (!is_integer(kernel.type(carried.result).element)) return {};
  const auto varies = [&](ValueId value) { return structure.defined_inside(value, kernel[carried.result].def); };
  Gains gains;
  for (ValueId value = value_of(kernel, carried.sources[1]); value != carried.arguments.back();) {
    const Op& op = kernel.def(value);
    if (op.code != Opcode::Add && op.code != Opcode::Sub) return {};
    const int side = op.code == Opcode::Add && varies(op.operands[1]) ? 1 : 0;
    if (varies(op.operands[1 - side])) return {};
    gains.emplace_back(op.code, op.operands[1 - side]);
    value = op.operands[side];
  }
  return gains;
}

/// What each step of a `While` adds to a value of its condition, if that is a modest constant, and otherwise 0.
int64_t step_of(const Kernel& kernel, const Structure& structure, Indexing& indexing, OpId loop, ValueId value) {
  std::map<int, Expr> next;
  for (const Carried& carried : carried_by(kernel, loop)) {
    // What is computed from a narrow counter would jump where that wraps.
    if (kernel.type(carried.result).element != Element::I64 && carried.arguments[0] != value) continue;
    const int variable = Indexing::variable_of(carried.arguments[0]);
    for (const auto& [code, amount] : gains_of(kernel, structure, carried)) {
      Expr& sum = next.try_emplace(variable, indexing.modular(carried.arguments[0])).first->second;
      sum = code == Opcode::Add ? sum + indexing.modular(amount) : sum - indexing.modular(amount);
    }
  }
  const Expr now = indexing.modular(value);
  const auto is_unknown = [&](int variable) {
    const ValueId behind = Indexing::value_behind(variable);
    return behind && structure.defined_inside(behind, loop) && !next.contains(variable);
  };
  const Expr then = substitute(
      now, [&](int variable) { return next.contains(variable) ? std::optional(next.at(variable)) : std::nullopt; });
  const int64_t step = now.mentions(is_unknown) ? 0 : (then - now).as_constant().value_or(0);
  return step >= -kLongestStep && step <= kLongestStep ? step : 0;
}

std::optional<Counter> counter_in(const Kernel& kernel, const Structure& structure, Indexing& indexing, OpId id) {
  const Op& test = kernel.def(yields_of(kernel, kernel[id].regions[0])[0]);
  const auto is_arithmetic = [&](OpId each) {
    return kernel[each].code == Opcode::Yield || is_elementwise(kernel[each].code);
  };
  if ((test.code != Opcode::Lt && test.code != Opcode::Le && test.code != Opcode::Ne) ||
      !std::ranges::all_of(kernel[kernel[id].regions[0]].ops, is_arithmetic))
    return std::nullopt;
  for (const int side : {0, 1}) {
    const ValueId bound = test.operands[1 - side];
    const Element element = kernel.type(bound).element;
    if (structure.defined_inside(bound, id) || (element != Element::I64 && element != Element::I32)) continue;
    const int64_t step = step_of(kernel, structure, indexing, id, test.operands[side]);
    // A narrow counter must not wrap round before it passes its bound. No loop lives to see an `i64` do so, and
    // therefore one that ends at all meets the bound of a `!=` on its way.
    const bool may_wrap =
        element == Element::I32 &&
        (test.code == Opcode::Ne || !range_of(element).contains((indexing.exact(bound) + step).range()));
    if (step != 0 && (test.code == Opcode::Ne || (side == 0) == (step > 0)) && !may_wrap)
      return Counter{test.operands[side], step, bound, test.code == Opcode::Le};
  }
  return std::nullopt;
}

/// The counter stays among the carried values.
void count(Rewriter& b, OpId id, const Counter& counter) {
  Kernel& kernel = b.kernel;
  const Op& op = kernel[id];
  const auto enter = [&](BlockId region, std::span<const ValueId> state) {
    for (size_t i = 0; i < state.size(); ++i) b.replace(kernel[region].arguments[i], state[i]);
    return b.splice(region);
  };
  enter(op.regions[0], op.operands);
  std::vector ends = {b.convert(b.current(counter.value), Element::I64),
                      b.convert(b.current(counter.bound), Element::I64)};
  if (counter.step < 0) std::swap(ends[0], ends[1]);
  const ValueId length =
      b.apply(Opcode::Add, {b.apply(Opcode::Sub, {ends[1], ends[0]}), b.i64(counter.reaches_bound ? 1 : 0)});
  const ValueId some = b.apply(Opcode::CeilDiv, {length, b.i64(std::abs(counter.step))});
  const ValueId runs = b.apply(counter.reaches_bound ? Opcode::Le : Opcode::Lt, ends);
  const ValueId steps = b.apply(Opcode::Select, {runs, some, b.i64(0)});
  const ValueId zero = b.i64(0);
  const OpId loop = b.loop(zero, steps, b.i64(1), op.operands, [&](std::span<const ValueId> arguments) {
    return enter(op.regions[1], arguments.subspan(1));
  });
  kernel[loop].attributes.dims = {helper_dim(kernel, "count", 1)};
  b.replace_results(id, kernel[loop].results);
}

bool count_whiles(Kernel& kernel, const LaunchFacts& known) {
  if (!any_op(kernel, is(Opcode::While))) return false;
  const Structure structure(kernel);
  Indexing indexing(kernel, known);
  std::map<OpId, Counter> counters;
  for (const OpId id : structure.ops()) {
    if (kernel[id].code != Opcode::While) continue;
    if (const std::optional<Counter> counter = counter_in(kernel, structure, indexing, id)) counters[id] = *counter;
  }
  Rewriter b(kernel);
  b.run([&](OpId id) { counters.contains(id) ? count(b, id, counters[id]) : b.keep(id); });
  return !counters.empty();
}

/// The products wrap just as the sums would have.
void follow_counter(Rewriter& b, OpId id, const Carried& carried, const Gains& gains) {
  Kernel& kernel = b.kernel;
  const Op& loop = kernel[id];
  const auto when_at = [&](Builder& here, ValueId counter) {
    ValueId value = value_of(kernel, carried.sources[0]);
    const ValueId steps =
        here.convert(here.apply(Opcode::Sub, {counter, loop.operands[0]}), kernel.type(value).element);
    for (const auto& [code, amount] : gains)
      value = here.apply(code, {value, here.apply(Opcode::Mul, {steps, b.current(amount)})});
    return value;
  };
  b.replace(carried.result, when_at(b, b.apply(Opcode::Max, {loop.operands[0], loop.operands[1]})));
  Builder inside(kernel, loop.regions[0]);
  inside.loc = b.loc;
  std::vector<OpId>& ops = kernel[inside.block].ops;
  const auto written = std::ssize(ops);
  b.replace(carried.arguments[0], when_at(inside, counter_of(kernel, loop)));
  std::rotate(ops.begin(), ops.begin() + written, ops.end());
}

bool follow_counters(Kernel& kernel) {
  if (!any_op(kernel, is(Opcode::Loop))) return false;
  const Structure structure(kernel);
  std::map<OpId, std::vector<std::pair<Carried, Gains>>> found;
  for (const OpId id : structure.ops()) {
    const Op& loop = kernel[id];
    const auto may_skip = [&](OpId inner) { return kernel[inner].code == Opcode::Where; };
    if (loop.code != Opcode::Loop || constant_of(kernel, loop.operands[2]) != Number(int64_t{1}) ||
        std::ranges::any_of(kernel[loop.regions[0]].ops, may_skip))
      continue;
    for (const Carried& carried : carried_by(kernel, id)) {
      if (Gains gains = gains_of(kernel, structure, carried); !gains.empty()) found[id].emplace_back(carried, gains);
    }
  }
  if (found.empty()) return false;
  Rewriter b(kernel);
  b.run([&](OpId id) {
    for (const auto& [carried, gains] : found[id]) follow_counter(b, id, carried, gains);
    b.keep(id);
  });
  return true;
}

}  // namespace

void counted_loops(Kernel& kernel, Context& context) {
  constexpr int kMostRounds = 4;
  if (count_whiles(kernel, context.known)) simplify(kernel, context);
  // What an inner loop gains in all may in turn be the gain of each step of the outer one.
  for (int round = 0; round < kMostRounds && follow_counters(kernel); ++round) simplify(kernel, context);
}

}  // namespace tkw::passes
