#include "compiler/gradient/counted_loops.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "compiler/derive/formulas.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/weights.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/structure.h"

namespace tkw::gradient {
namespace {

using Kind = Formula::Kind;

struct Counter {
  size_t place = 0;  ///< Among the carried values.
  int64_t step = 0;
  Formula turns;
  bool is_alone = false;  ///< Nothing else ends the loop.
};

const std::vector<ValueId>& yields_of(const Kernel& kernel, ir::BlockId region) {
  return kernel[kernel[region].ops.back()].operands;
}

std::optional<Formula> bound_of(const Kernel& kernel, ValueId x) {
  return derive::formula_of(
      kernel, x,
      {Opcode::Scalar, Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Div, Opcode::CeilDiv, Opcode::Min, Opcode::Max});
}

/// The constant that each step adds to a carried `i64`, or 0.
int64_t step_of(const Kernel& kernel, ir::BlockId body, size_t place) {
  const Op& next = kernel.def(yields_of(kernel, body)[place]);
  if ((next.code != Opcode::Add && next.code != Opcode::Sub) || next.operands[0] != kernel[body].arguments[place])
    return 0;
  const int64_t step = std::get<int64_t>(ir::constant_of(kernel, next.operands[1]).value_or(int64_t{0}));
  return step == INT64_MIN ? 0 : next.code == Opcode::Add ? step : -step;
}

std::optional<Counter> counter_in(const Kernel& kernel, const Op& loop) {
  const ir::Block& condition = kernel[loop.regions[0]];
  const auto acts = [&](OpId id) {
    return kernel[id].code != Opcode::Yield && ir::holds_any(kernel, id, ir::has_effect);
  };
  if (std::ranges::any_of(condition.ops, acts)) return std::nullopt;
  std::set<ValueId> conjuncts;
  add_conjuncts(kernel, yields_of(kernel, loop.regions[0])[0], conjuncts);
  for (const ValueId conjunct : conjuncts) {
    const Op& test = kernel.def(conjunct);
    for (int side = 0; side < 2 && (test.code == Opcode::Lt || test.code == Opcode::Le); ++side) {
      const size_t place = std::ranges::find(condition.arguments, test.operands[side]) - condition.arguments.begin();
      if (place == condition.arguments.size()) continue;
      const std::optional<Formula> start = bound_of(kernel, loop.operands[place]);
      const std::optional<Formula> bound = bound_of(kernel, test.operands[1 - side]);
      const int64_t step = start && bound ? step_of(kernel, loop.regions[1], place) : 0;
      if (step == 0 || (step > 0) != (side == 0)) continue;
      const Formula& low = step > 0 ? *start : *bound;
      Formula turns = step > 0 ? *bound : *start;
      if (low.as_integer() != 0) turns = Formula::apply(Kind::Sub, {turns, low});
      if (test.code == Opcode::Le) turns = Formula::apply(Kind::Add, {turns, Formula::integer(1)});
      if (std::abs(step) > 1) turns = Formula::apply(Kind::CeilDiv, {turns, Formula::integer(std::abs(step))});
      return Counter{place, step, turns, conjuncts.size() == 1};
    }
  }
  return std::nullopt;
}

void count(ir::Rewriter& b, OpId id, const Counter& counter, DimId turn) {
  Kernel& kernel = b.kernel;
  const Op op = kernel[id];
  const ValueId start = op.operands[counter.place];
  std::vector<ValueId> initial = op.operands;
  if (!counter.is_alone) initial.push_back(b.boolean(true));
  std::vector<ir::Type> types;
  types.reserve(initial.size());
  for (const ValueId x : initial) types.push_back(kernel.type(x));
  const OpId loop = b.add(Opcode::For, initial, types, {.dims = {turn}});
  b.add_region(loop, types, [&](std::span<const ValueId> arguments) {
    const std::vector<ValueId> carried(arguments.begin(), arguments.end());
    ValueId position = b.leaf(Opcode::Position, turn);
    if (counter.step != 1) position = b.apply(Opcode::Mul, {position, b.i64(counter.step)});
    if (ir::constant_of(kernel, start) != Number(int64_t{0})) position = b.apply(Opcode::Add, {start, position});
    const auto enter = [&](ir::BlockId region) {
      for (size_t i = 0; i < op.operands.size(); ++i)
        b.replace(kernel[region].arguments[i], i == counter.place ? position : carried[i]);
      return b.splice(region);
    };
    if (counter.is_alone) return enter(op.regions[1]);
    const ValueId goes_on = b.apply(Opcode::And, {carried.back(), enter(op.regions[0])[0]});
    const OpId step = b.branch(
        goes_on, [&](std::span<const ValueId>) { return enter(op.regions[1]); },
        [&](std::span<const ValueId>) { return std::vector(carried.begin(), carried.end() - 1); });
    std::vector<ValueId> next = kernel[step].results;
    next.push_back(goes_on);
    return next;
  });
  if (!counter.is_alone) kernel[kernel[loop].results.back()].name = "goes_on";
  b.replace_results(id, std::span(kernel[loop].results).first(op.results.size()));
}

}  // namespace

void count_loops(Kernel& kernel) {
  std::map<OpId, std::pair<Counter, DimId>> loops;
  Algebra names(kernel);
  DimSet turns;
  ir::walk(kernel, kernel.body, [&](OpId id) {
    if (kernel[id].code != Opcode::While) return;
    const std::optional<Counter> counter = counter_in(kernel, kernel[id]);
    if (!counter) {
      throw Refusal{kernel[id].loc, "this loop has no derivative, since no count that is known at the launch bounds it",
                    "count up to an extent or a scalar, as in `for i in range(N)`, and leave early with `break`"};
    }
    names.loc = kernel[id].loc;
    const DimId turn = names.spare_dim("TURN", counter->turns, turns);
    turns.insert(turn);
    kernel[turn].stepped = true;
    loops[id] = {*counter, turn};
  });
  ir::Rewriter b(kernel);
  b.run([&](OpId id) { loops.contains(id) ? count(b, id, loops[id].first, loops[id].second) : b.keep(id); });
  ir::remove_dead_code(kernel);
}

}  // namespace tkw::gradient
