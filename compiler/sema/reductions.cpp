#include "compiler/sema/reductions.h"

#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/slots.h"

namespace tkw::sema {
namespace {

/// The parts that all these functions have.
struct Reduction {
  ValueId x;
  Type type;
  DimSet over;  ///< Empty if only unit dimensions are named.
  ValueId present;
};

Reduction read_reduction(Context& context, const Builtin& builtin, const Entity& operand, Arguments dims) {
  const Tile tile = as_tile(context, operand);
  ValueId x;
  if (builtin.code == Opcode::And || builtin.code == Opcode::Or) {
    x = as_condition(context, tile);
  } else {
    const Tile settled{settle(context, tile), tile.loc};
    x = convert(context, settled, common_type(context, {&settled, 1}, builtin.quoted()));
  }
  const Type type = context.kernel.type(x);
  const DimSet over = reduced_dims(context, dims, type.dims);
  return {x, type, over, presence(context, type.dims, over, "reduction over")};
}

ValueId identity(Context& context, Opcode combiner, Element element) {
  return context.builder.constant(element, ir::identity_of(combiner, element));
}

/// The operand, with the identity wherever `where` leaves it out.
ValueId masked(Context& context, const Reduction& reduction, Opcode combiner) {
  return select_present(context, reduction.present, reduction.x, identity(context, combiner, reduction.type.element));
}

/// A reduction or a scan, which `build` makes of the masked operand.
Entity across_tile(Context& context, const Builtin& builtin, Arguments arguments,
                   const std::function<ValueId(ValueId, DimSet)>& build) {
  const Tile operand = as_tile(context, arguments[0]);
  Reduction reduction = read_reduction(context, builtin, {operand, arguments[0].loc}, arguments.subspan(1));
  const auto result_of = [&] {
    const ValueId x = masked(context, reduction, builtin.code);
    return reduction.over.empty() ? x : build(x, reduction.over);
  };
  Tile result = typed(context, result_of());
  if (operand.in_f64) {
    reduction.x = operand.in_f64;
    reduction.type.element = Element::F64;
    result.in_f64 = result_of();
  }
  return {result};
}

/// What `argmax` over a unit dimension gives.
ValueId only_position(Context& context, const Reduction& reduction, ValueId present, const Entity& dim) {
  const ValueId position = position_of(context, as_dim(context, dim), dim.loc);
  return context.builder.broadcast(select_present(context, present, position, context.builder.i64(-1)),
                                   reduction.type.dims);
}

/// The values and the positions that `topk` goes on from. If none are given, they are empty.
std::array<ValueId, 2> earlier_results(Context& context, const Reduction& reduction, Arguments given) {
  if (given.empty()) return {identity(context, Opcode::Max, reduction.type.element), context.builder.i64(-1)};
  if (given.size() == 1) {
    context.fail(Diag::ArgumentCount, given[0].loc, "`topk` needs the positions of these values too",
                 "write `(values, positions) = topk(x, N, J, values, positions);`");
  }
  if (reduction.over.empty()) {
    context.fail(Diag::DimensionMismatch, given[0].loc,
                 "`topk` cannot go on from earlier results along a unit dimension",
                 "give that dimension a tile, with `by`");
  }
  const ValueId values = convert_implicitly(context, as_tile(context, given[0]), reduction.type.element);
  const ValueId positions = as_index(context, as_tile(context, given[1]), "a position");
  if (!((context.dims(values) | context.dims(positions)) & reduction.over).empty()) {
    context.fail(Diag::DimensionMismatch, given[0].loc,
                 fmt::format("the earlier results of `topk` cannot lie along {}", context.spell(reduction.over)),
                 "give them the dimensions of its results");
  }
  return {values, positions};
}

}  // namespace

DimSet reduced_dims(Context& context, Arguments arguments, DimSet available) {
  DimSet dims;
  for (const Entity& argument : arguments) {
    const DimId dim = as_held(context, as_dim(context, argument), available);
    if (is_unit(context.kernel, dim)) continue;
    if (!available.contains(dim)) {
      context.fail(Diag::DimensionMismatch, argument.loc,
                   fmt::format("the operand has no dimension {}", context.spell(DimSet{dim})),
                   available.empty() ? "it is a scalar" : fmt::format("it has {}", context.spell(available)));
    }
    if (dims.contains(dim)) {
      context.fail(Diag::DimensionMismatch, argument.loc, fmt::format("{} is named twice", context.spell(DimSet{dim})));
    }
    dims.insert(dim);
  }
  return dims;
}

bool flag_among(Context& context, Arguments arguments, size_t index, std::string_view what) {
  if (index >= arguments.size()) return false;
  const ValueId flag = as_tile(context, arguments[index]).value;
  const std::optional<bool> truth =
      context.kernel.type(flag) == Type{Element::Bool} ? truth_of(context, flag) : std::nullopt;
  if (!truth)
    context.fail(Diag::NotConstant, arguments[index].loc, fmt::format("{} must be a constant `true` or `false`", what));
  return *truth;
}

Entity call_reduce(Context& context, const Builtin& builtin, Arguments arguments) {
  return across_tile(context, builtin, arguments,
                     [&](ValueId x, DimSet over) { return context.builder.reduce(builtin.code, x, over); });
}

Entity call_scan(Context& context, const Builtin& builtin, Arguments arguments) {
  const bool reversed = flag_among(context, arguments, 2, "the direction of a scan");
  return across_tile(context, builtin, arguments.first(2), [&](ValueId x, DimSet over) {
    const ir::Attributes attributes{.dims = {*over.begin()}, .combiner = builtin.code, .reversed = reversed};
    return context.builder.value(Opcode::Scan, {x}, context.kernel.type(x), attributes);
  });
}

Entity call_arg_reduce(Context& context, const Builtin& builtin, Arguments arguments) {
  const Reduction reduction = read_reduction(context, builtin, arguments[0], arguments.subspan(1));
  if (reduction.over.empty())
    return {typed(context, only_position(context, reduction, reduction.present, arguments[1]))};
  const Type type{Element::I64, reduction.type.dims - reduction.over};
  const ir::Attributes attributes{.dims = {*reduction.over.begin()}, .combiner = builtin.code};
  return {typed(context, context.builder.value(Opcode::ArgReduce, {reduction.x, reduction.present}, type, attributes))};
}

Entity call_topk(Context& context, const Builtin& builtin, Arguments arguments) {
  ir::Builder& builder = context.builder;
  Reduction reduction = read_reduction(context, builtin, arguments[0], arguments.subspan(1, 1));
  const DimId ranks = as_dim(context, arguments[2]);
  if (!is_whole(context.kernel, ranks) || reduction.type.dims.contains(ranks)) {
    context.fail(Diag::DimensionMismatch, arguments[2].loc,
                 fmt::format("the results of `topk` cannot lie along {}", context.spell(DimSet{ranks})),
                 "give them a whole dimension that the operand lacks, as with `dim J = 8;`");
  }
  const auto [values, positions] = earlier_results(context, reduction, arguments.subspan(3));
  std::vector<ValueId> results;
  if (reduction.over.empty()) {
    const ValueId is_first = builder.apply(Opcode::Eq, {position_of(context, ranks, arguments[2].loc), builder.i64(0)});
    reduction.present = combine(context, Opcode::And, reduction.present, is_first);
    results = {masked(context, reduction, Opcode::Max),
               only_position(context, reduction, reduction.present, arguments[1])};
  } else {
    const DimSet dims =
        (reduction.type.dims - reduction.over) | DimSet{ranks} | context.dims(values) | context.dims(positions);
    const std::vector<Type> types = {{reduction.type.element, dims}, {Element::I64, dims}};
    const ir::Attributes attributes{.dims = {*reduction.over.begin(), ranks}};
    results =
        context
            .kernel[builder.add(Opcode::TopK, {reduction.x, reduction.present, values, positions}, types, attributes)]
            .results;
  }
  return {Entity::Tuple{{typed(context, results[0]), builder.loc}, {typed(context, results[1]), builder.loc}}};
}

}  // namespace tkw::sema
