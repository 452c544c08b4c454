#include "compiler/sema/reshapes.h"

#include <algorithm>
#include <ranges>

#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/slots.h"

namespace tkw::sema {
namespace {

/// How much of what a value is made from may be computed again.
constexpr size_t kMostMoved = 256;

[[noreturn]] void refuse_missing(Context& context, const Entity& dim, DimSet available) {
  context.fail(Diag::DimensionMismatch, dim.loc,
               fmt::format("the operand has no dimension {}", context.spell(DimSet{as_dim(context, dim)})),
               available.empty() ? "it is a scalar" : fmt::format("it has {}", context.spell(available)));
}

/// `dims` are the old ones and then the new, and `old` of them are old.
void expect_distinct(Context& context, Arguments dims, size_t old, DimSet available) {
  DimSet seen;
  for (size_t i = 0; i < dims.size(); ++i) {
    const DimId dim = as_dim(context, dims[i]);
    if (seen.contains(dim) || (i >= old && available.contains(dim))) {
      context.fail(Diag::DimensionMismatch, dims[i].loc,
                   fmt::format(seen.contains(dim) ? fmt::runtime("{} is named twice")
                                                  : fmt::runtime("the operand has {} already"),
                               context.spell(DimSet{dim})));
    }
    seen.insert(dim);
  }
}

/// The parts are the digits of a position along the whole, the last the fastest.
std::vector<Replacement> split_positions(Context& context, Arguments dims, DimSet available) {
  expect_distinct(context, dims, 1, available);
  if (!available.contains(as_dim(context, dims[0]))) refuse_missing(context, dims[0], available);
  ValueId position = position_of(context, as_dim(context, dims[1]), dims[1].loc);
  for (const Entity& part : dims.subspan(2)) {
    const DimId dim = as_dim(context, part);
    position = apply(context, Opcode::Mul, {position, extent_of(context, dim, part.loc)});
    position = apply(context, Opcode::Add, {position, position_of(context, dim, part.loc)});
  }
  return {{as_dim(context, dims[0]), position, dims[0].loc}};
}

/// The operand is repeated along the parts that it lacks.
std::vector<Replacement> joined_positions(Context& context, Arguments dims, DimSet available) {
  const Arguments parts = dims.first(dims.size() - 1);
  expect_distinct(context, dims, parts.size(), available);
  ValueId rest = position_of(context, as_dim(context, dims.back()), dims.back().loc);
  std::vector<Replacement> replacements;
  for (const Entity& part : std::views::reverse(parts)) {
    const DimId dim = as_dim(context, part);
    ValueId position = rest;
    if (&part != parts.data()) {
      const ValueId extent = extent_of(context, dim, part.loc);
      position = apply(context, Opcode::Mod, {rest, extent});
      rest = apply(context, Opcode::Div, {rest, extent});
    }
    // A tile varies along a unit dimension without having it.
    if (!available.contains(dim) && is_unit(context.kernel, dim)) refuse_missing(context, part, available);
    if (available.contains(dim)) replacements.push_back({dim, position, part.loc});
  }
  if (replacements.empty()) refuse_missing(context, parts[0], available);
  return replacements;
}

std::vector<Replacement> positions_for(Context& context, std::string_view function, Arguments dims, DimSet available) {
  std::vector<Entity> held;
  for (const Entity& dim : dims) held.push_back({as_held(context, as_dim(context, dim), available), dim.loc});
  return function == "split" ? split_positions(context, held, available) : joined_positions(context, held, available);
}

/// Computes a value again at other positions, if it is made from read-only tensors an element at a time. No tile then
/// needs the dimensions that are replaced.
class Mover {
 public:
  Mover(Context& context, std::span<const Replacement> replacements) : context_(context), replacements_(replacements) {
    for (const Replacement& each : replacements) replaced_.insert(each.dim);
  }

  /// Nothing if it is made in any other way.
  ValueId run(ValueId x) {
    if (!plan(x)) return {};
    for (const ValueId value : order_) moved_[value] = copy(value);
    ValueId inside = context_.builder.boolean(true);
    for (const auto& [dim, position, loc] : replacements_) {
      const ValueId is_within = apply(context_, Opcode::Lt, {position, extent_of(context_, dim, loc)});
      inside = combine(context_, Opcode::And, inside, is_within);
    }
    const ValueId zero = context_.builder.constant(kernel_.type(x).element, int64_t{0});
    return apply(context_, Opcode::Select, {inside, moved_.at(x), zero});
  }

 private:
  bool plan(ValueId value) {
    if ((context_.dims(value) & replaced_).empty() || !moved_.try_emplace(value).second) return true;
    const ir::Op& op = kernel_.def(value);
    const bool is_local = op.code == Opcode::Load ? kernel_[op.attributes.param].access == Access::In
                                                  : op.code == Opcode::Position || is_elementwise(op.code);
    if (!is_local || moved_.size() > kMostMoved ||
        !std::ranges::all_of(op.operands, [&](ValueId x) { return plan(x); }))
      return false;
    order_.push_back(value);
    return true;
  }

  ValueId copy(ValueId value) {
    ir::Op op = kernel_.def(value);
    Type type = kernel_.type(value);
    const DimSet own = type.dims & replaced_;
    type.dims = type.dims - own;
    for (const Replacement& each : replacements_) {
      if (!own.contains(each.dim)) continue;
      if (op.code == Opcode::Position) return each.position;
      type.dims |= context_.dims(each.position);
    }
    if (op.code == Opcode::Load) kernel_.params[op.attributes.param].declared.subscripted = true;
    for (ValueId& operand : op.operands) operand = moved_.contains(operand) ? moved_.at(operand) : operand;
    const Scoped loc(context_.builder.loc, op.loc);
    return context_.builder.value(op.code, std::move(op.operands), type, std::move(op.attributes));
  }

  Context& context_;
  ir::Kernel& kernel_ = context_.kernel;
  std::span<const Replacement> replacements_;
  DimSet replaced_;
  std::map<ValueId, ValueId> moved_;
  std::vector<ValueId> order_;
};

Tile read_at(Context& context, const Entity& base, std::span<const Replacement> replacements) {
  const auto* tile = base.as<Tile>();
  const ValueId moved = tile != nullptr ? Mover(context, replacements).run(tile->value) : ValueId();
  return typed(context, moved
                            ? moved
                            : subscript(context, base, replacements, {},
                                        "reshape the tensor that is read or written, as in `split(y, N, G, I) = x;`"));
}

}  // namespace

Entity call_reshape(Context& context, const Builtin& builtin, Arguments arguments) {
  Entity base = arguments[0];
  const DimSet available = dims_to_subscript(context, base);
  return {read_at(context, base, positions_for(context, builtin.name, arguments.subspan(1), available))};
}

Entity call_concat(Context& context, const Builtin& builtin, Arguments arguments) {
  if (arguments.size() % 2 == 0) {
    context.fail(Diag::ArgumentCount, context.builder.loc, "each piece needs its dimension, and so does the result",
                 fmt::format("write `{}({})`", builtin.name, builtin.usage));
  }
  const ValueId position = position_of(context, as_dim(context, arguments.back()), arguments.back().loc);
  std::optional<Tile> result;
  ValueId rest = position;
  for (size_t i = 0; i + 1 < arguments.size(); i += 2) {
    Entity base = arguments[i];
    const DimSet available = dims_to_subscript(context, base);
    const Replacement place{as_held(context, as_dim(context, arguments[i + 1]), available), rest, arguments[i + 1].loc};
    if (!available.contains(place.dim)) refuse_missing(context, arguments[i + 1], available);
    expect_distinct(context, arguments.last(1), 0, available - DimSet{place.dim});
    const Tile piece = read_at(context, base, {&place, 1});
    result =
        result ? choose(context, apply(context, Opcode::Lt, {rest, context.builder.i64(0)}), *result, piece) : piece;
    rest = apply(context, Opcode::Sub, {rest, extent_of(context, place.dim, place.loc)});
  }
  return {result.value()};
}

bool is_reshape(const Context& context, const syntax::Expr& expr) {
  if (expr.kind != syntax::Expr::Kind::Call || expr.operands.size() < 2) return false;
  const std::string& function = expr.operands[0].text;
  return (function == "split" || function == "join") && context.scope->find(function) == nullptr;
}

std::vector<Replacement> evaluate_reshape(Context& context, const syntax::Expr& call, DimSet axes) {
  const Builtin& builtin = *find_builtin(call.operands[0].text);
  if (call.operands.size() <= builtin.least) {
    context.fail(Diag::ArgumentCount, call.loc,
                 fmt::format("{} takes at least {} arguments", builtin.quoted(), builtin.least),
                 fmt::format("write `{}({})`", builtin.name, builtin.usage));
  }
  std::vector<Entity> dims;
  for (const syntax::Expr& operand : std::span(call.operands).subspan(2)) dims.push_back(evaluate(context, operand));
  return positions_for(context, builtin.name, dims, axes);
}

}  // namespace tkw::sema
