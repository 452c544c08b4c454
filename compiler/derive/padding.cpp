#include "compiler/derive/padding.h"

#include <cmath>

#include "compiler/derive/folds.h"

namespace tkw::derive {

void Padding::open(const Op& ragged) {
  const DimId dim = ragged.attributes.dims[0];
  const ValueId natural = b_.apply(Opcode::Max, {ragged.operands[0], b_.i64(0)});
  extents_[dim] = b_.apply(Opcode::Min, {natural, b_.leaf(Opcode::Extent, dim)});
}

ValueId Padding::extent(DimId dim) {
  return pads(dim) ? extents_.at(b_.kernel.original(dim)) : b_.leaf(Opcode::Extent, dim);
}

ValueId Padding::within(ValueId condition, DimSet dims) {
  for (const DimId dim : dims) {
    if (!pads(dim)) continue;
    const ValueId position = b_.value(Opcode::Position, {}, {Element::I64, {dim}}, {.dims = {dim}});
    const ValueId is_inside = b_.apply(Opcode::Lt, {position, extent(dim)});
    const bool is_first = !condition || ir::constant_of(b_.kernel, condition) == Number(int64_t{1});
    condition = is_first ? is_inside : b_.apply(Opcode::And, {condition, is_inside});
  }
  return condition;
}

ValueId Padding::unless_past(ValueId position, DimId dim) {
  if (!pads(dim)) return position;
  return b_.apply(Opcode::Select, {b_.apply(Opcode::Lt, {position, extent(dim)}), position, b_.i64(-1)});
}

ValueId Padding::masked(ValueId x, DimSet dims, Opcode combiner) {
  if (combiner == Opcode::Add && reads_.contains(x) && b_.kernel.type(x).dims.contains(dims)) return x;
  const ValueId is_present = within({}, dims);
  const Element element = b_.kernel.type(x).element;
  return is_present
             ? b_.apply(Opcode::Select, {is_present, x, b_.constant(element, ir::identity_of(combiner, element))})
             : x;
}

void Padding::mask_operands(Op& op) {
  if (extents_.empty()) return;
  const DimSet crossed = crossed_dims(b_.kernel, op);
  switch (op.code) {
    case Opcode::Reduce:
    case Opcode::Scan: op.operands[0] = masked(op.operands[0], crossed, op.attributes.combiner); return;
    case Opcode::ArgReduce:
      op.operands[0] = masked(op.operands[0], {op.attributes.dims[0]}, op.attributes.combiner);
      return;
    case Opcode::TopK: op.operands[0] = masked(op.operands[0], {op.attributes.dims[0]}, Opcode::Max); return;
    case Opcode::ReduceWith:
    case Opcode::ScanWith: op.operands[0] = within(op.operands[0], crossed); return;
    case Opcode::Inverse: op.operands[0] = masked(op.operands[0], crossed, Opcode::Add); return;
    case Opcode::ArgSort:
      // The sort is stable, so the padding stays behind whatever it ties with.
      if (const ValueId is_present = within({}, crossed)) {
        const Element element = b_.kernel.type(op.operands[0]).element;
        const bool rises = !op.attributes.reversed;
        const Number last = rises && is_float(element) ? Number(std::nan(""))
                                                       : ir::identity_of(rises ? Opcode::Min : Opcode::Max, element);
        op.operands[0] = b_.apply(Opcode::Select, {is_present, op.operands[0], b_.constant(element, last)});
      }
      return;
    case Opcode::Mma:
      for (const int i : {0, 1}) op.operands[i] = masked(op.operands[i], crossed, Opcode::Add);
      return;
    case Opcode::Gather:
      for (size_t i = 0; i < op.attributes.dims.size(); ++i)
        op.operands[2 + i] = unless_past(op.operands[2 + i], op.attributes.dims[i]);
      return;
    case Opcode::Store:
    case Opcode::Atomic:
      op.operands[ir::kMaskOperand] = within(op.operands[ir::kMaskOperand], span_of(b_.kernel, op));
      return;
    case Opcode::Assert:
      if (const ValueId is_present = within({}, span_of(b_.kernel, op)))
        op.operands[0] = b_.apply(Opcode::Or, {op.operands[0], b_.apply(Opcode::Not, {is_present})});
      return;
    default: return;
  }
}

ValueId Padding::masked_result(const Op& op, size_t i) {
  const ValueId x = op.results[i];
  // Of equal terms the first wins, so one past the extent does only when no other is left.
  if (op.code == Opcode::ArgReduce || (op.code == Opcode::TopK && i == 1)) return unless_past(x, op.attributes.dims[0]);
  if (extents_.empty() || op.code != Opcode::Load || !is_float(b_.kernel.type(x).element)) return x;
  // What lies there may be a NaN, which a gradient of zero would not cancel.
  return *reads_.insert(masked(x, b_.kernel.type(x).dims, Opcode::Add)).first;
}

}  // namespace tkw::derive
