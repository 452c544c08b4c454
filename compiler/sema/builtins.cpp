#include "compiler/sema/builtins.h"

#include <algorithm>
#include <array>
#include <cctype>

#include <limits>

#include "compiler/ir/fold.h"
#include "compiler/sema/combiners.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/inline_ptx.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/products.h"
#include "compiler/sema/random.h"
#include "compiler/sema/reductions.h"
#include "compiler/sema/reshapes.h"
#include "compiler/sema/sorts.h"

namespace tkw::sema {
namespace {

std::vector<Tile> tiles_of(Context& context, Arguments arguments) {
  std::vector<Tile> tiles;
  for (const Entity& argument : arguments) tiles.push_back(as_tile(context, argument));
  return tiles;
}

std::vector<ValueId> settled_values(Context& context, Arguments arguments) {
  std::vector<ValueId> values;
  for (const Tile& tile : tiles_of(context, arguments)) values.push_back(settle(context, tile));
  return values;
}

Entity call_exact(Context& context, const Builtin& builtin, Arguments arguments) {
  const bool is_extremum = builtin.code == Opcode::Min || builtin.code == Opcode::Max;
  const auto* dim = is_extremum ? arguments[1].as<DimId>() : nullptr;
  const std::vector<Tile> tiles = tiles_of(context, arguments);
  if (dim != nullptr && context.dims(tiles[0].value).contains(*dim) && is_float(context.element(tiles[0]))) {
    const std::string& name = context.kernel[*dim].name;
    context.warn(Diag::ForeignSyntax, context.builder.loc,
                 fmt::format("`{}` compares each element with the extent `{}`", builtin.name, name),
                 fmt::format("write `a{0}(x, {1})` to reduce over it, or `{0}(x, f32({1}))` if this is meant",
                             builtin.name, name));
  }
  return {compute(context, builtin.code, tiles, common_type(context, tiles, builtin.quoted()))};
}

Entity call_rounding(Context& context, const Builtin& builtin, Arguments arguments) {
  Tile x = as_tile(context, arguments[0]);
  Element element = common_type(context, {&x, 1}, builtin.quoted());
  // `ceil(a / b)` on integers would round down, so it is refused as a float's use of the quotient.
  if (x.is_quotient && builtin.code != Opcode::Floor) element = Element::F32;
  if (is_float(element)) return {compute(context, builtin.code, {&x, 1}, element)};
  x.value = convert(context, x, element);
  return {x};
}

Entity call_inexact(Context& context, const Builtin& builtin, Arguments arguments) {
  const std::vector<Tile> tiles = tiles_of(context, arguments);
  const Element common = common_type(context, tiles, builtin.quoted());
  const auto is_number = [&](const Tile& x) { return !x.is_typed() && ir::constant_of(context.kernel, x.value); };
  if (std::ranges::all_of(tiles, is_number)) return {compute(context, builtin.code, tiles, Element::F64)};
  const bool is_double = common == Element::F64 && std::ranges::any_of(tiles, &Tile::is_typed);
  return {compute(context, builtin.code, tiles, is_double ? Element::F64 : Element::F32)};
}

Entity call_on_integers(Context& context, const Builtin& builtin, Arguments arguments) {
  const std::vector<Tile> tiles = tiles_of(context, arguments);
  for (const Tile& tile : tiles) expect_integer(context, tile, "an argument of " + builtin.quoted());
  return {compute(context, builtin.code, tiles, common_type(context, tiles, builtin.quoted()))};
}

/// It counts among the bits of the argument's own type, however narrow.
Entity call_count_bits(Context& context, const Builtin& builtin, Arguments arguments) {
  const Tile x = as_tile(context, arguments[0]);
  expect_integer(context, x, "the argument of " + builtin.quoted());
  const int bits = bits_of(context.element(x));
  if (bits >= 32) return {compute(context, builtin.code, {&x, 1}, context.element(x))};
  const ValueId own = convert(context, convert(context, x, bits == 8 ? Element::U8 : Element::U16), Element::I32);
  const ValueId count = apply(context, builtin.code, {own});
  return {typed(context, builtin.code == Opcode::Clz
                             ? apply(context, Opcode::Sub, {count, context.builder.i32(32 - bits)})
                             : count)};
}

/// Whether it is a float that may vary, in a kernel that is to be differentiated.
bool has_derivative(const Context& context, const Tile& y) {
  return context.session.keeps_derivatives && !context.is_on_host && y.is_typed() && !y.in_f64 &&
         is_float(context.element(y)) && !ir::constant_of(context.kernel, y.value);
}

Tile with_derivative(Context& context, std::vector<ValueId> operands) {
  return typed(context, context.builder.apply(Opcode::WithDerivative, std::move(operands)));
}

Entity call_clamp(Context& context, const Builtin& builtin, Arguments arguments) {
  const std::vector<Tile> tiles = tiles_of(context, arguments);
  const Element element = common_type(context, tiles, builtin.quoted());
  const Tile raised = compute(context, Opcode::Max, std::array{tiles[0], tiles[1]}, element);
  const Tile clamped = compute(context, Opcode::Min, std::array{raised, tiles[2]}, element);
  if (!has_derivative(context, clamped)) return {clamped};
  // At an edge all of the gradient goes to `x`, whereas `min` and `max` would each halve it.
  const auto [x, low, high] = std::array{convert(context, tiles[0], element), convert(context, tiles[1], element),
                                         convert(context, tiles[2], element)};
  ValueId chosen = apply(context, Opcode::Select, {apply(context, Opcode::Lt, {x, low}), low, x});
  chosen = apply(context, Opcode::Select, {apply(context, Opcode::Lt, {high, raised.value}), high, chosen});
  return {with_derivative(context, {clamped.value, chosen, context.builder.constant(element, 1.0)})};
}

/// Also `stop_gradient`, which is the case with no slopes.
Entity call_with_derivative(Context& context, const Builtin& builtin, Arguments arguments) {
  if (arguments.size() % 2 == 0) {
    context.fail(Diag::ArgumentCount, context.builder.loc, "the last value has no slope",
                 fmt::format("write `{}({})`", builtin.name, builtin.usage));
  }
  const std::vector<Tile> tiles = tiles_of(context, arguments);
  const Tile& y = tiles[0];
  const Element element = settled_type(context, y);
  std::vector<ValueId> operands;
  for (const Tile& tile : tiles) {
    if (const DimSet extra = context.dims(tile.value) - context.dims(y.value); !extra.empty()) {
      context.fail(Diag::DimensionMismatch, tile.loc,
                   fmt::format("this has {}, which the result lacks", context.spell(extra)),
                   "a slope says how an element changes with the same element of a value; for anything else, give a "
                   "whole expression a slope of 1");
    }
    if (is_float(element)) operands.push_back(convert_implicitly(context, tile, promoted(element)));
  }
  // Even a constant has the slopes that it is given.
  const bool has_slopes = tiles.size() > 1 && context.session.keeps_derivatives && !context.is_on_host;
  if (has_slopes && !is_float(element) && is_float(settled_type(context, tiles[1])))
    context.fail(Diag::NoDerivative, y.loc, "only a float can be given a derivative",
                 "convert it first, as in `f32(y)`");
  if (has_slopes ? !is_float(element) : !has_derivative(context, y)) return {y};
  return {typed(context, convert(context, with_derivative(context, std::move(operands)), element))};
}

Entity call_fma(Context& context, const Builtin& builtin, Arguments arguments) {
  const std::vector<Tile> tiles = tiles_of(context, arguments);
  const Element element = common_type(context, tiles, builtin.quoted());
  if (is_float(element)) return {compute(context, Opcode::Fma, tiles, element)};
  const Tile product = compute(context, Opcode::Mul, std::array{tiles[0], tiles[1]}, element);
  return {compute(context, Opcode::Add, std::array{product, tiles[2]}, element)};
}

/// The type that a literal takes to be cast to `bits` bits.
Element literal_type(bool is_real, int bits) {
  if (is_real) return bits == 64 ? Element::F64 : Element::F32;
  return bits == 8 ? Element::U8 : bits == 16 ? Element::I16 : bits == 32 ? Element::U32 : Element::I64;
}

Entity call_bitcast(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  const Tile x = as_tile(context, arguments[0]);
  const Element to = as_value_type(context, arguments[1]);
  const Element from = x.is_typed() ? context.element(x) : literal_type(is_float(context.element(x)), bits_of(to));
  if (bits_of(from) != bits_of(to) || from == Element::Bool || to == Element::Bool) {
    context.fail(Diag::BadOperands, context.builder.loc,
                 fmt::format("cannot keep the bits of `{}` as `{}`", name_of(from), name_of(to)),
                 "`bitcast` is between numbers of one width, and arithmetic widens narrow types to 32 bits");
  }
  const ValueId value = convert(context, x, from);
  if (from == to) return {typed(context, value)};
  const ir::Op& op = context.kernel.def(value);
  const auto folded =
      op.code == Opcode::Constant ? ir::fold(Opcode::Bitcast, to, from, {&op.attributes.number, 1}) : std::nullopt;
  if (folded) return {typed(context, context.builder.value(Opcode::Constant, {}, {to}, {.number = *folded}))};
  return {typed(context, context.builder.value(Opcode::Bitcast, {value}, {to, context.dims(value)}))};
}

Entity call_given(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  return {typed(context, context.builder.boolean(arguments[0].as<Absent>() == nullptr))};
}

Entity call_group(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  return {typed(context, group_of(context, as_dim(context, arguments[0]), arguments[0].loc))};
}

Entity call_print(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  const std::string& text = as_string(context, arguments[0]);
  context.builder.add(Opcode::Print, settled_values(context, arguments.subspan(1)), {}, {.text = text});
  return {Entity::Tuple{}};
}

Entity call_assert(Context& context, const Builtin& /*builtin*/, Arguments arguments) {
  const ValueId condition = as_condition(context, as_tile(context, arguments[0]));
  const std::string text = arguments.size() > 1 ? as_string(context, arguments[1]) : "";
  const ValueId absent = apply(context, Opcode::Not, {presence(context, context.dims(condition))});
  context.builder.add(Opcode::Assert, {combine(context, Opcode::Or, absent, condition)}, {}, {.text = text});
  return {Entity::Tuple{}};
}

constexpr size_t kAny = std::numeric_limits<size_t>::max();

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"abs", "x", 1, 1, call_exact, Opcode::Abs},
    {"min", "a, b", 2, 2, call_exact, Opcode::Min},
    {"max", "a, b", 2, 2, call_exact, Opcode::Max},
    {"clamp", "x, low, high", 3, 3, call_clamp},
    {"fma", "a, b, c", 3, 3, call_fma},
    {"ceil_div", "a, b", 2, 2, call_on_integers, Opcode::CeilDiv},
    {"mulhi", "a, b", 2, 2, call_on_integers, Opcode::MulHi},
    {"popcount", "x", 1, 1, call_count_bits, Opcode::PopCount},
    {"clz", "x", 1, 1, call_count_bits, Opcode::Clz},
    {"floor", "x", 1, 1, call_rounding, Opcode::Floor},
    {"ceil", "x", 1, 1, call_rounding, Opcode::Ceil},
    {"round", "x", 1, 1, call_rounding, Opcode::Round},
    {"sqrt", "x", 1, 1, call_inexact, Opcode::Sqrt},
    {"rsqrt", "x", 1, 1, call_inexact, Opcode::Rsqrt},
    {"exp", "x", 1, 1, call_inexact, Opcode::Exp},
    {"exp2", "x", 1, 1, call_inexact, Opcode::Exp2},
    {"log", "x", 1, 1, call_inexact, Opcode::Log},
    {"log2", "x", 1, 1, call_inexact, Opcode::Log2},
    {"log1p", "x", 1, 1, call_inexact, Opcode::Log1p},
    {"expm1", "x", 1, 1, call_inexact, Opcode::Expm1},
    {"pow", "x, y", 2, 2, call_inexact, Opcode::Pow},
    {"sin", "x", 1, 1, call_inexact, Opcode::Sin},
    {"cos", "x", 1, 1, call_inexact, Opcode::Cos},
    {"tanh", "x", 1, 1, call_inexact, Opcode::Tanh},
    {"erf", "x", 1, 1, call_inexact, Opcode::Erf},
    {"sigmoid", "x", 1, 1, call_inexact, Opcode::Sigmoid},
    {"isnan", "x", 1, 1, call_inexact, Opcode::IsNan},
    {"bitcast", "x, u32", 2, 2, call_bitcast},
    {"sum", "x, N", 2, kAny, call_reduce, Opcode::Add},
    {"prod", "x, N", 2, kAny, call_reduce, Opcode::Mul},
    {"amax", "x, N", 2, kAny, call_reduce, Opcode::Max},
    {"amin", "x, N", 2, kAny, call_reduce, Opcode::Min},
    {"any", "c, N", 2, kAny, call_reduce, Opcode::Or},
    {"all", "c, N", 2, kAny, call_reduce, Opcode::And},
    {"argmax", "x, N", 2, 2, call_arg_reduce, Opcode::Max},
    {"argmin", "x, N", 2, 2, call_arg_reduce, Opcode::Min},
    {"topk", "x, N, J", 3, 5, call_topk, Opcode::Max},
    {"sort", "x, N", 2, 3, call_sort, Opcode::Gather},
    {"argsort", "x, N", 2, 3, call_sort, Opcode::ArgSort},
    {"cumsum", "x, N", 2, 3, call_scan, Opcode::Add},
    {"cumprod", "x, N", 2, 3, call_scan, Opcode::Mul},
    {"cummax", "x, N", 2, 3, call_scan, Opcode::Max},
    {"cummin", "x, N", 2, 3, call_scan, Opcode::Min},
    {"reduce", "f, x, N, start", 4, 5, call_with_function, Opcode::ReduceWith},
    {"scan", "f, x, N, start", 4, 5, call_with_function, Opcode::ScanWith},
    {"split", "x, N, G, I", 4, kAny, call_reshape},
    {"join", "x, G, I, N", 4, kAny, call_reshape},
    {"concat", "a, A, b, B, N", 5, kAny, call_concat},
    {"triangular_inverse", "a, I, J", 3, 4, call_triangular_inverse},
    {"mma", "a, b, acc", 3, 3, call_mma},
    {"dot", "a, b, K", 3, kAny, call_dot},
    {"uniform", "seed, n", 2, 2, call_uniform},
    {"normal", "seed, n", 2, 2, call_normal},
    {"random_bits", "seed, n, u32", 2, 3, call_random_bits},
    {"round_stochastic", "x, bf16, uniform(seed, n)", 3, 3, call_round_stochastic},
    {"group", "N", 1, 1, call_group},
    {"given", "bias", 1, 1, call_given},
    {"ptx", "f32, \"tanh.approx.f32 $0, $1;\", x", 2, kAny, call_ptx},
    {"stop_gradient", "x", 1, 1, call_with_derivative},
    {"with_derivative", "y, x, slope", 3, kAny, call_with_derivative},
    {"print", "\"label\", x", 1, kAny, call_print},
    {"assert", "condition, \"why\"", 1, 2, call_assert},
});

}  // namespace

std::span<const Builtin> builtins() { return kBuiltins; }

const Builtin* find_builtin(std::string_view name) {
  const auto* found = std::ranges::find(kBuiltins, name, &Builtin::name);
  return found == kBuiltins.end() ? nullptr : found;
}

}  // namespace tkw::sema
