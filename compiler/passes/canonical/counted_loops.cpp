// Finds each `while` that only counts, so that it is pipelined like a `for`.
//
// Requires that what a loop leaves unchanged has been hoisted. Guarantees the same steps in the same order.
//
//     while %start { %k -> yield (lt %k, %end) } { %k -> yield (add %k, 64) }
//     becomes     loop 0, (ceil_div (sub %end, %start), 64), 1 { %i -> %k = add %start, (mul %i, 64) }

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "compiler/analysis/indexing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

constexpr int64_t kLongestStep = int64_t{1} << 30;

struct Counter {
  size_t place = 0;  ///< Among the carried values.
  int64_t step = 0;
  ValueId bound;
  bool reaches_bound = false;  ///< A step runs at the bound itself.
};

const std::vector<ValueId>& yields_of(const Kernel& kernel, BlockId region) {
  return kernel[kernel[region].ops.back()].operands;
}

/// What `next` adds to `before`, if that is a constant, and otherwise 0.
int64_t step_between(const Kernel& kernel, ValueId before, ValueId next) {
  const Op& op = kernel.def(next);
  if (op.code != Opcode::Add && op.code != Opcode::Sub) return 0;
  const int side = op.code == Opcode::Add && op.operands[1] == before ? 1 : 0;
  const std::optional<Number> amount = constant_of(kernel, op.operands[1 - side]);
  const int64_t step = op.operands[side] == before && amount ? std::get<int64_t>(*amount) : 0;
  if (step < -kLongestStep || step > kLongestStep) return 0;
  return op.code == Opcode::Add ? step : -step;
}

std::optional<Counter> counter_in(const Kernel& kernel, const Structure& structure, Indexing& indexing, OpId id) {
  const Block& condition = kernel[kernel[id].regions[0]];
  const BlockId body = kernel[id].regions[1];
  const Op& test = kernel.def(yields_of(kernel, kernel[id].regions[0])[0]);
  const auto acts = [&](OpId each) {
    return kernel[each].code != Opcode::Yield && holds_any(kernel, each, has_effect);
  };
  if ((test.code != Opcode::Lt && test.code != Opcode::Le) || std::ranges::any_of(condition.ops, acts))
    return std::nullopt;
  for (const int side : {0, 1}) {
    const auto found = std::ranges::find(condition.arguments, test.operands[side]);
    const ValueId bound = test.operands[1 - side];
    const Element element = kernel.type(bound).element;
    if (found == condition.arguments.end() || structure.defined_inside(bound, id) ||
        (element != Element::I64 && element != Element::I32))
      continue;
    const auto place = static_cast<size_t>(found - condition.arguments.begin());
    const int64_t step = step_between(kernel, kernel[body].arguments[place], yields_of(kernel, body)[place]);
    // A narrow counter must not wrap round before it passes its bound. No loop lives to see an `i64` do so.
    const bool may_wrap =
        element == Element::I32 && !range_of(element).contains((indexing.exact(bound) + step).range());
    if ((side == 0 ? step > 0 : step < 0) && !may_wrap) return Counter{place, step, bound, test.code == Opcode::Le};
  }
  return std::nullopt;
}

void count(Rewriter& b, OpId id, const Counter& counter) {
  Kernel& kernel = b.kernel;
  const Op& op = kernel[id];
  const Element element = kernel.type(counter.bound).element;
  const ValueId start = b.convert(op.operands[counter.place], Element::I64);
  std::vector ends = {start, b.convert(b.current(counter.bound), Element::I64)};
  if (counter.step < 0) std::swap(ends[0], ends[1]);
  const ValueId length =
      b.apply(Opcode::Add, {b.apply(Opcode::Sub, {ends[1], ends[0]}), b.i64(counter.reaches_bound ? 1 : 0)});
  const ValueId some = b.apply(Opcode::CeilDiv, {length, b.i64(std::abs(counter.step))});
  const ValueId runs = b.apply(counter.reaches_bound ? Opcode::Le : Opcode::Lt, ends);
  const ValueId steps = b.apply(Opcode::Select, {runs, some, b.i64(0)});
  const auto after = [&](ValueId taken) {
    return b.convert(b.apply(Opcode::Add, {start, b.apply(Opcode::Mul, {taken, b.i64(counter.step)})}), element);
  };

  const auto place = static_cast<std::ptrdiff_t>(counter.place);
  std::vector<ValueId> initial = op.operands;
  initial.erase(initial.begin() + place);
  const ValueId zero = b.i64(0);
  const OpId loop = b.loop(zero, steps, b.i64(1), initial, [&](std::span<const ValueId> arguments) {
    std::vector<ValueId> state(arguments.begin() + 1, arguments.end());
    state.insert(state.begin() + place, after(arguments[0]));
    for (size_t i = 0; i < state.size(); ++i) b.replace(kernel[op.regions[1]].arguments[i], state[i]);
    state = b.splice(op.regions[1]);
    state.erase(state.begin() + place);
    return state;
  });
  kernel[loop].attributes.dims = {helper_dim(kernel, "count", 1)};
  std::vector<ValueId> results = kernel[loop].results;
  results.insert(results.begin() + place, after(steps));
  b.replace_results(id, results);
}

}  // namespace

void counted_loops(Kernel& kernel, Context& context) {
  if (!any_op(kernel, is(Opcode::While))) return;
  const Structure structure(kernel);
  Indexing indexing(kernel, context.known);
  std::map<OpId, Counter> counters;
  for (const OpId id : structure.ops()) {
    if (kernel[id].code != Opcode::While) continue;
    if (const std::optional<Counter> counter = counter_in(kernel, structure, indexing, id)) counters[id] = *counter;
  }
  if (counters.empty()) return;
  Rewriter b(kernel);
  b.run([&](OpId id) { counters.contains(id) ? count(b, id, counters[id]) : b.keep(id); });
  simplify(kernel, context);
}

}  // namespace tkw::passes
