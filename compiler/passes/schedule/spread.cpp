#include "compiler/passes/schedule/spread.h"

#include <algorithm>
#include <set>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/passes/schedule/stages.h"

namespace tkw::passes {
namespace {

/// For each element, the place of its piece in the order of sending.
ValueId number_pieces(Builder& b, const Layout& pieces) {
  ValueId number = b.i32(0);
  int weight = 1;
  for (const Factor& factor : pieces[Axis::Register]) {
    const ValueId coordinate = b.leaf(Opcode::Iota, factor.dim);
    const ValueId whole = b.apply(Opcode::Div, {coordinate, b.i32(factor.stride)});
    const ValueId digit = b.apply(Opcode::Mod, {whole, b.i32(factor.size)});
    number = b.apply(Opcode::Add, {number, b.apply(Opcode::Mul, {digit, b.i32(weight)})});
    weight *= factor.size;
  }
  return number;
}

/// Moves the scalar arithmetic that only later operations need to right before `steps`, where products hide it.
void sink_scalars(Kernel& kernel, OpId steps) {
  const Structure structure(kernel);
  std::vector<OpId>& ops = kernel[structure.block(steps)].ops;
  std::set<OpId> sunk;
  const auto is_later = [&](OpId user) {
    return sunk.contains(user) || structure.position(user) >= structure.position(steps);
  };
  for (auto end = std::ranges::find(ops, steps), op = end; op != ops.begin();) {
    const Op& each = kernel[*--op];
    if (!is_elementwise(each.code) || !kernel.type(each.result()).is_scalar() ||
        !std::ranges::all_of(structure.users(each.result()), is_later))
      continue;
    sunk.insert(*op);
    end = std::rotate(op, op + 1, end);
  }
}

}  // namespace

void spread_copy_out(Kernel& kernel, BlockId block) {
  const Structure structure(kernel);
  const auto place =
      std::ranges::find_if(kernel[block].ops, [&](OpId id) { return only_waits_for_products(kernel, id); });
  const OpId guard = place[-1];
  const OpId steps = place[0];
  const OpId after = place[1];
  const Op& loop = kernel[steps];
  const OpId copy = kernel[kernel[guard].regions[0]].ops.front();
  const Layout pieces = pieces_of(kernel[copy]);
  const int64_t count = pieces.size(Axis::Register);

  Builder b(kernel, block);
  b.loc = kernel[copy].loc;
  ValueId numbers;
  ValueId first;
  insert_before(b, structure, steps, [&] {
    numbers = number_pieces(b, pieces);
    first = b.apply(Opcode::Select, {kernel[guard].operands[0], b.i64(0), b.i64(count)});
  });
  const auto send = [&](Opcode which, ValueId step) {
    const ValueId taken = b.apply(Opcode::Max, {b.apply(Opcode::Sub, {step, loop.operands[0]}), b.i64(0)});
    const ValueId sent = b.apply(Opcode::Add, {first, b.apply(Opcode::CeilDiv, {taken, loop.operands[2]})});
    b.when(b.apply(Opcode::Lt, {sent, b.i64(count)}), [&] {
      const ValueId mask = b.apply(which, {b.convert(sent, Element::I32), numbers});
      kernel[Cloner(b).clone(copy)].operands[kMaskOperand] = mask;
    });
  };
  insert_before(b, structure, kernel[loop.regions[0]].ops.back(), [&] { send(Opcode::Eq, counter_of(kernel, loop)); });
  insert_before(b, structure, after, [&] { send(Opcode::Le, loop.operands[1]); });
  std::erase(kernel[block].ops, guard);
  sink_scalars(kernel, steps);
}

}  // namespace tkw::passes
