#include "compiler/sema/products.h"

#include <algorithm>

#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/reductions.h"

namespace tkw::sema {
namespace {

struct Factors {
  ValueId a;
  ValueId b;
  Element result;
};

bool is_fp8(Element element) { return element == Element::E4M3 || element == Element::E5M2; }

Factors read_factors(Context& context, const Builtin& builtin, Arguments arguments) {
  const Tile a = as_tile(context, arguments[0]);
  const Tile b = as_tile(context, arguments[1]);
  const Element left = settled_type(context, a.is_typed() ? a : b);
  const Element right = b.is_typed() ? context.element(b) : left;
  if (left != right && !(is_fp8(left) && is_fp8(right))) {
    const Element narrower = bits_of(left) < bits_of(right) || left == Element::TF32 ? left : right;
    context.fail(
        Diag::TypeMismatch, context.builder.loc,
        fmt::format("the operands of `{}` are `{}` and `{}`, but must have one type", builtin.name, name_of(left),
                    name_of(right)),
        fmt::format("convert one, as in `{}(x)`; arithmetic on narrow types gives 32 bits", name_of(narrower)));
  }
  if (left == Element::E8M0) {
    context.fail(Diag::BadOperands, context.builder.loc,
                 fmt::format("`{}` takes no `e8m0`, which has no zero", builtin.name),
                 "convert the operands, as in `bf16(x)`");
  }
  if (!is_float(left) && left != Element::I8 && left != Element::U8) {
    context.fail(Diag::BadOperands, context.builder.loc,
                 fmt::format("`{}` takes floats or 8-bit integers, not `{}`", builtin.name, name_of(left)),
                 "convert the operands, or write `sum(a * b, K)`");
  }
  return {convert_implicitly(context, a, left), convert_implicitly(context, b, right), promoted(left)};
}

ValueId zero(Context& context, Element element) { return context.builder.constant(element, int64_t{0}); }

/// What `where` says of a product's terms, beyond the zeros in its operands.
struct TermMasks {
  /// Each is zeroed in one operand only, so an infinity or a NaN in the other would still reach the result.
  std::vector<ValueId> one_sided;
  ValueId rest;  ///< The condition that neither operand has the dimensions for.
};

/// Zeroes the terms that `where` leaves out, in each operand that can tell.
TermMasks mask_factors(Context& context, Factors& factors, DimSet span, DimSet contracted) {
  const ValueId truth = context.builder.boolean(true);
  TermMasks masks{{truth, truth}, truth};
  for (const ValueId condition : conjuncts_for(context, span, contracted, "product over")) {
    const DimSet dims = context.dims(condition);
    if ((dims & contracted).empty()) continue;
    const bool in_a = context.dims(factors.a).contains(dims);
    const bool in_b = context.dims(factors.b).contains(dims);
    for (ValueId* factor : {&factors.a, &factors.b}) {
      if (context.dims(*factor).contains(dims))
        *factor = select_present(context, condition, *factor, zero(context, context.kernel.type(*factor).element));
    }
    if ((in_a && in_b) || ((in_a || in_b) && !is_float(factors.result))) continue;
    ValueId& mask = in_a || in_b ? masks.one_sided[in_a ? 0 : 1] : masks.rest;
    mask = combine(context, Opcode::And, mask, condition);
  }
  std::erase(masks.one_sided, truth);
  return masks;
}

/// An `Mma` always sums over something, and its accumulator has just the operands' other dimensions. Anything else
/// is spelled in other operations.
ValueId multiply_add(Context& context, Factors factors, ValueId acc, DimSet contracted) {
  ir::Builder& builder = context.builder;
  const DimSet operands = context.dims(factors.a) | context.dims(factors.b);
  auto [one_sided, present] = mask_factors(context, factors, operands | context.dims(acc), contracted);
  const Type type{factors.result, operands - contracted};
  if (contracted.empty() || truth_of(context, present) != true) {
    ValueId terms = builder.apply(
        Opcode::Mul, {convert(context, factors.a, type.element), convert(context, factors.b, type.element)});
    for (const ValueId mask : one_sided) present = combine(context, Opcode::And, present, mask);
    terms = select_present(context, present, terms, zero(context, type.element));
    return builder.apply(Opcode::Add,
                         {acc, contracted.empty() ? terms : builder.reduce(Opcode::Add, terms, contracted)});
  }
  const bool accumulates = type.dims.contains(context.dims(acc));
  const ValueId start = builder.broadcast(accumulates ? acc : zero(context, type.element), type.dims);
  std::vector<ValueId> inputs = {factors.a, factors.b, start};
  if (!one_sided.empty()) inputs.push_back(builder.boolean(false));
  inputs.insert(inputs.end(), one_sided.begin(), one_sided.end());
  const ValueId product = builder.value(Opcode::Mma, std::move(inputs), type);
  return accumulates ? product : builder.apply(Opcode::Add, {acc, product});
}

/// A tile is square if its sides are twins, or are whole and equally long.
void expect_square(Context& context, DimId rows, DimId columns) {
  ir::Kernel& kernel = context.kernel;
  if (kernel.original(rows) == kernel.original(columns)) return;
  const SourceLoc loc = context.builder.loc;
  const auto length = [&](DimId dim) { return formula_of(context, extent_of(context, dim, loc)); };
  const auto is_plain = [&](DimId dim) { return is_whole(kernel, dim) && !kernel[kernel.original(dim)].ragged; };
  const Formula is_square = is_plain(rows) && is_plain(columns)
                                ? Formula::apply(Formula::Kind::Eq, {length(rows).value(), length(columns).value()})
                                : Formula::integer(0);
  if (is_square.as_integer() == 0) {
    context.fail(Diag::DimensionMismatch, loc,
                 fmt::format("a tile of {} need not be square", context.spell(DimSet{rows, columns})),
                 fmt::format("declare a twin: `dim {} like {};`", kernel[columns].name, kernel[rows].name));
  }
  if (!is_square.as_integer() && std::ranges::count(kernel.assumptions, is_square, &ir::Condition::formula) == 0)
    kernel.assumptions.push_back({is_square, loc});
}

}  // namespace

Entity call_mma(Context& context, const Builtin& builtin, Arguments arguments) {
  const Factors factors = read_factors(context, builtin, arguments);
  const Tile given = as_tile(context, arguments[2]);
  if (given.is_typed() && promoted(context.element(given)) != factors.result) {
    context.fail(Diag::TypeMismatch, given.loc,
                 fmt::format("the accumulator is `{}`, but this product is `{}`", name_of(context.element(given)),
                             name_of(factors.result)),
                 fmt::format("declare it `{}`, or add `dot(a, b, K)` to it", name_of(factors.result)));
  }
  const ValueId acc = convert_implicitly(context, given, factors.result);
  const DimSet contracted = (context.dims(factors.a) & context.dims(factors.b)) - context.dims(acc);
  return {typed(context, multiply_add(context, factors, acc, contracted))};
}

Entity call_dot(Context& context, const Builtin& builtin, Arguments arguments) {
  Factors factors = read_factors(context, builtin, arguments);
  const DimSet contracted =
      reduced_dims(context, arguments.subspan(2), context.dims(factors.a) | context.dims(factors.b));
  factors.a = context.builder.broadcast(factors.a, contracted);
  factors.b = context.builder.broadcast(factors.b, contracted);
  return {typed(context, multiply_add(context, factors, zero(context, factors.result), contracted))};
}

Entity call_triangular_inverse(Context& context, const Builtin& builtin, Arguments arguments) {
  ir::Builder& b = context.builder;
  const ValueId a = settle(context, as_tile(context, arguments[0]));
  const Type type = context.kernel.type(a);
  if (!is_float(type.element) || bits_of(type.element) < 16) {
    context.fail(Diag::BadOperands, arguments[0].loc,
                 fmt::format("{} takes floats of 16 bits or more, not `{}`", builtin.quoted(), name_of(type.element)),
                 "convert the matrix, as in `f16(a)`");
  }
  const DimId rows = as_dim(context, arguments[1]);
  const DimId columns = as_dim(context, arguments[2]);
  const DimSet sides = reduced_dims(context, arguments.subspan(1, 2), type.dims);
  if (sides != DimSet{rows, columns}) {
    context.fail(Diag::DimensionMismatch, b.loc, fmt::format("{} needs a tile along both sides", builtin.quoted()),
                 "split or step them with `by`");
  }
  expect_square(context, rows, columns);
  expect_no_conjunct(context, sides, builtin.quoted());
  const Element result = promoted(type.element);
  const auto invert = [&](ValueId x) {
    return b.value(Opcode::Inverse, {x}, {result, type.dims}, {.dims = {rows, columns}});
  };
  if (flag_among(context, arguments, 3, "whether the diagonal is taken to be ones")) return {typed(context, invert(a))};

  // Dividing each row of a matrix by a number multiplies that column of its inverse.
  const ValueId row = position_of(context, rows, b.loc);
  const ValueId column = position_of(context, columns, b.loc);
  const ValueId wide = b.convert(a, result);
  const ValueId diagonal = b.apply(Opcode::Select, {b.apply(Opcode::Eq, {row, column}), wide, zero(context, result)});
  const ValueId lower = b.apply(Opcode::Select, {b.apply(Opcode::Lt, {column, row}), wide, zero(context, result)});
  const ValueId scaled = b.apply(Opcode::Div, {lower, b.reduce(Opcode::Add, diagonal, {columns})});
  const ValueId inverse = invert(b.convert(scaled, type.element));
  return {typed(context, b.apply(Opcode::Div, {inverse, b.reduce(Opcode::Add, diagonal, {rows})}))};
}

}  // namespace tkw::sema
