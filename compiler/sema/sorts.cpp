#include "compiler/sema/sorts.h"

#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/reductions.h"

namespace tkw::sema {

Entity call_sort(Context& context, const Builtin& builtin, Arguments arguments) {
  ir::Builder& b = context.builder;
  const ValueId x = settle(context, as_tile(context, arguments[0]));
  const Type type = context.kernel.type(x);
  const DimSet along = reduced_dims(context, arguments.subspan(1, 1), type.dims);
  if (along.empty() || !is_whole(context.kernel, *along.begin())) {
    const std::string& name = context.kernel[as_dim(context, arguments[1])].name;
    context.fail(Diag::DimensionMismatch, arguments[1].loc,
                 fmt::format("{} needs all of `{}`, and a tile holds only part of it", builtin.quoted(), name),
                 fmt::format("give it no constraint; or to sort groups, take them with `split(x, {}, G, I)`", name));
  }
  expect_no_conjunct(context, along, builtin.quoted());
  // Keys are made from the bits of a type that has a sign and a magnitude, or is an integer.
  const ValueId keys = type.element == Element::Bool   ? convert(context, x, Element::U8)
                       : type.element == Element::E8M0 ? convert(context, x, Element::F32)
                                                       : x;
  const ir::Attributes attributes{.dims = {*along.begin()},
                                  .reversed = flag_among(context, arguments, 2, "the direction of a sort")};
  const ValueId order = b.value(Opcode::ArgSort, {keys, b.boolean(true)}, {Element::I64, type.dims}, attributes);
  if (builtin.code == Opcode::ArgSort) return {typed(context, order)};
  return {typed(context, b.value(Opcode::Gather, {x, b.constant(type.element, int64_t{0}), order}, type,
                                 {.dims = attributes.dims}))};
}

}  // namespace tkw::sema
