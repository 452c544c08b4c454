#include "compiler/passes/canonical/search.h"

#include <limits>

namespace tkw::passes {

std::array<ValueId, 2> find_extreme(Builder& b, Opcode combiner, ValueId x, ValueId mask, DimId dim) {
  const Element element = b.kernel.type(x).element;
  const ValueId worst = b.constant(element, identity_of(combiner, element));
  const ValueId best = b.reduce(combiner, b.apply(Opcode::Select, {mask, x, worst}), {dim});

  ValueId wins = b.apply(Opcode::Eq, {x, best});
  if (is_float(element)) wins = b.apply(Opcode::Or, {wins, b.apply(Opcode::IsNan, {x})});
  wins = b.apply(Opcode::And, {mask, wins});
  // As an unsigned number, -1 loses to every coordinate.
  const ValueId none = b.constant(Element::U32, int64_t{std::numeric_limits<uint32_t>::max()});
  const ValueId coordinates = b.convert(b.leaf(Opcode::Iota, dim), Element::U32);
  const ValueId first = b.reduce(Opcode::Min, b.apply(Opcode::Select, {wins, coordinates, none}), {dim});
  return {best, b.convert(first, Element::I32)};
}

ValueId element_at(Builder& b, ValueId x, DimId dim, ValueId coordinate) {
  const Type type = b.kernel.type(x);
  return b.value(Opcode::Gather, {x, b.constant(type.element, int64_t{0}), b.convert(coordinate, Element::I64)},
                 {type.element, (type.dims - DimSet{dim}) | b.kernel.type(coordinate).dims}, {.dims = {dim}});
}

}  // namespace tkw::passes
