#include "compiler/sema/random.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/ir/precision.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"

namespace tkw::sema {
namespace {

/// The seed and the number, as i64s.
std::vector<ValueId> draw_named(Context& context, Arguments arguments) {
  const ValueId seed = as_index(context, as_tile(context, arguments[0]), "a seed");
  return {seed, as_index(context, as_tile(context, arguments[1]), "the number of a draw")};
}

ValueId draw_bits(Context& context, std::vector<ValueId> draw, Element element) {
  const DimSet dims = context.dims(draw[0]) | context.dims(draw[1]);
  return context.builder.value(Opcode::RandomBits, std::move(draw), {element, dims});
}

ValueId times(Context& context, ValueId x, double factor) {
  return apply(context, Opcode::Mul, {x, context.builder.constant(Element::F32, factor)});
}

/// The integer above `x` if `chance` is less than the distance from the one below, and otherwise that one.
ValueId round_by_chance(Context& context, ValueId x, ValueId chance) {
  const ValueId below = apply(context, Opcode::Floor, {x});
  const ValueId goes_up = apply(context, Opcode::Lt, {chance, apply(context, Opcode::Sub, {x, below})});
  const ValueId one = context.builder.constant(context.kernel.type(x).element, 1.0);
  return apply(context, Opcode::Select, {goes_up, apply(context, Opcode::Add, {below, one}), below});
}

/// The same among the values of the float `to`, as an f32. Each multiplication is by a power of two, and exact.
ValueId round_to_float_by_chance(Context& context, ValueId x, Element to, ValueId chance) {
  constexpr int64_t kExponentField = 0x7F800000;
  constexpr int64_t kExponentOne = 0x00800000;
  ir::Builder& b = context.builder;
  const auto cast = [&](ValueId value, Element element) {
    return b.value(Opcode::Bitcast, {value}, {element, context.dims(value)});
  };
  const double epsilon = ir::epsilon_of(to);
  const int least_normal = to == Element::TF32 ? -126 : std::max(std::ilogb(decode_float(to, 1) / epsilon), -126);

  // The bits of the power of two at the foot of the binade of `x`. Subnormals have the steps of the lowest binade.
  ValueId foot = b.apply(Opcode::And, {cast(x, Element::I32), b.i32(kExponentField)});
  foot = b.apply(Opcode::Max, {foot, b.i32((least_normal + 127) * kExponentOne)});
  foot = b.apply(Opcode::Min, {foot, b.i32(kExponentField - kExponentOne)});
  const ValueId two_over_foot = cast(b.apply(Opcode::Sub, {b.i32(kExponentField), foot}), Element::F32);
  const ValueId steps = times(context, b.apply(Opcode::Mul, {x, two_over_foot}), 0.5 / epsilon);
  return b.apply(Opcode::Mul,
                 {times(context, round_by_chance(context, steps, chance), epsilon), cast(foot, Element::F32)});
}

/// The least `e8m0` is a subnormal f32, and has no neighbour below. So small magnitudes are doubled meanwhile.
ValueId round_to_scale_by_chance(Context& context, ValueId x, ValueId chance) {
  ir::Builder& b = context.builder;
  const auto number = [&](double value) { return b.constant(Element::F32, value); };
  const ValueId size = b.apply(Opcode::Max, {b.apply(Opcode::Abs, {x}), number(decode_float(Element::E8M0, 0))});
  const ValueId is_small = b.apply(Opcode::Lt, {size, number(1)});
  const auto scaled = [&](ValueId y, double factor) {
    return b.apply(Opcode::Select, {is_small, times(context, y, factor), y});
  };
  return scaled(round_to_float_by_chance(context, scaled(size, 2), Element::E8M0, chance), 0.5);
}

}  // namespace

Entity call_random_bits(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  const Element element = arguments.size() > 2 ? as_type(context, arguments[2]) : Element::U32;
  if (!ir::is_drawn_as(element)) {
    context.fail(Diag::TypeMismatch, arguments[2].loc,
                 fmt::format("random bits come as `u32`, `u16` or `u8`, not as `{}`", name_of(element)),
                 "convert them, or join several");
  }
  return {typed(context, draw_bits(context, draw_named(context, arguments), element))};
}

Entity call_uniform(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  return {typed(context, apply(context, Opcode::Uniform, draw_named(context, arguments)))};
}

// Box and Muller's transform. The radius takes all 32 bits of its word, so that the tails reach 6.7.
Entity call_normal(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  ir::Builder& b = context.builder;
  const std::vector<ValueId> draw = draw_named(context, arguments);
  const ValueId first = apply(context, Opcode::Mul, {draw[1], b.i64(2)});
  const ValueId word = convert(context, draw_bits(context, {draw[0], first}, Element::U32), Element::F32);
  const ValueId tail =
      b.apply(Opcode::Fma, {word, b.constant(Element::F32, 0x1p-32), b.constant(Element::F32, 0x1p-33)});
  const ValueId radius = b.apply(Opcode::Sqrt, {times(context, b.apply(Opcode::Log, {tail}), -2)});
  const ValueId turns = apply(context, Opcode::Uniform, {draw[0], apply(context, Opcode::Add, {first, b.i64(1)})});
  return {typed(context,
                b.apply(Opcode::Mul, {radius, b.apply(Opcode::Cos, {times(context, turns, 2 * std::numbers::pi)})}))};
}

Entity call_round_stochastic(Context& context, const Builtin& builtin, Arguments arguments) {
  const Tile given = as_tile(context, arguments[0]);
  const Element to = as_type(context, arguments[1]);
  const Tile chance = as_tile(context, arguments[2]);
  if (settled_type(context, given) == Element::F64 || to == Element::Bool || to >= Element::F32) {
    context.fail(Diag::BadOperands, context.builder.loc,
                 fmt::format("`{}` takes an `f32` to a narrower float or to an integer", builtin.name));
  }
  if (!is_float(context.element(chance))) {
    context.fail(Diag::TypeMismatch, chance.loc, "the draw must be a float from 0 to below 1",
                 "write `uniform(seed, n)`, or `random_bits(seed, n, u8) / 256.0`");
  }
  const ValueId x = convert_implicitly(context, given, Element::F32);
  const ValueId draw = convert(context, chance, Element::F32);
  ValueId y = to == Element::E8M0 ? round_to_scale_by_chance(context, x, draw)
              : is_float(to)      ? round_to_float_by_chance(context, x, to, draw)
                                  : round_by_chance(context, x, draw);
  // As that of any conversion between floats, its slope is 1.
  if (is_float(to) && context.session.keeps_derivatives && !context.is_on_host)
    y = context.builder.apply(Opcode::WithDerivative, {y, x, context.builder.constant(Element::F32, 1.0)});
  return {typed(context, unpacked(context, convert(context, y, to)))};
}

}  // namespace tkw::sema
