#include "compiler/sema/memory.h"

#include <algorithm>

#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/reshapes.h"
#include "compiler/sema/slots.h"
#include "compiler/sema/trailing_condition.h"

namespace tkw::sema {
namespace {

using syntax::Expr;

/// `available` is the dimensions of what is subscripted.
std::vector<Replacement> evaluate_replacements(Context& context, const Expr& subscript, DimSet available) {
  std::vector<Replacement> replacements;
  DimSet seen;
  for (size_t i = 0; i < subscript.dims.size(); ++i) {
    const syntax::Name& name = subscript.dims[i];
    const DimId dim = as_held(context, look_up_dim(context, name), available);
    if (!available.contains(dim)) {
      context.fail(Diag::BadSubscript, name.loc,
                   fmt::format("this has no dimension {} to subscript", context.spell(DimSet{dim})),
                   available.empty() ? "it has no dimensions" : fmt::format("it has {}", context.spell(available)));
    }
    if (seen.contains(dim))
      context.fail(Diag::BadSubscript, name.loc, fmt::format("`{}` is subscripted twice", name.text));
    seen.insert(dim);
    replacements.push_back(
        {dim, as_index(context, evaluate_tile(context, subscript.operands[i + 1]), "a subscript"), name.loc});
  }
  return replacements;
}

const Expr* else_of(const Expr& subscript) {
  return subscript.operands.size() > subscript.dims.size() + 1 ? &subscript.operands.back() : nullptr;
}

ValueId fill_value(Context& context, const std::optional<Tile>& otherwise, Element element) {
  return otherwise ? convert(context, *otherwise, element) : context.builder.constant(element, int64_t{0});
}

DimSet axes_of(const Parameter& tensor) {
  DimSet axes;
  for (const int dim : tensor.dims) axes.insert(DimId(dim));
  return axes;
}

Place place_of(Context& context, ir::ParamId param, std::span<const Replacement> replacements, SourceLoc loc) {
  Parameter& tensor = context.kernel.params[param].declared;
  tensor.subscripted |= !replacements.empty();

  Place place{.param = param, .loc = loc};
  for (const int index : tensor.dims) {
    const DimId dim(index);
    const auto replaced = std::ranges::find(replacements, dim, &Replacement::dim);
    if (replaced == replacements.end()) expect_in_loop(context, dim, loc, fmt::format("the tile of `{}`", tensor.name));
    place.indices.push_back(replaced == replacements.end() ? position_of(context, dim, loc) : replaced->position);
    place.dims |= context.dims(place.indices.back());
  }
  return place;
}

std::vector<ValueId> access_operands(const Place& place, ValueId data, ValueId mask) {
  std::vector<ValueId> operands = {data, mask};
  operands.insert(operands.end(), place.indices.begin(), place.indices.end());
  return operands;
}

void expect_within(Context& context, const Place& place, const Tile& tile, std::string_view what) {
  const DimSet extra = context.dims(tile.value) - place.dims;
  if (extra.empty()) return;
  context.fail(
      Diag::DimensionMismatch, tile.loc,
      fmt::format("this {} has {}, which the target lacks: it is {}", what, context.spell(extra),
                  context.spell({context.kernel[place.param].element, place.dims})),
      fmt::format("reduce over `{0}`, or subscript the target with `@{0}`", context.kernel[*extra.begin()].name));
}

ValueId as_data(Context& context, const Place& place, const Tile& value) {
  expect_within(context, place, value, "value");
  return convert_implicitly(context, value, context.kernel[place.param].element);
}

/// Those of a `Store` or an `Atomic`. `along` is where a conjunct must not be cut across.
std::vector<ValueId> update_operands(Context& context, const Place& place, const Tile& value,
                                     const std::optional<Tile>& condition, DimSet along) {
  const ValueId data = as_data(context, place, value);
  ValueId mask = presence(context, place.dims, along, "write along");
  if (condition) {
    expect_within(context, place, *condition, "condition");
    mask = combine(context, Opcode::And, mask, as_condition(context, *condition));
  }
  return access_operands(place, data, mask);
}

Opcode combiner_of(const Expr& atomic) {
  static const std::map<std::string_view, Opcode> kCombiners = {
      {"+", Opcode::Add}, {"max", Opcode::Max}, {"min", Opcode::Min}, {"&", Opcode::And},
      {"|", Opcode::Or},  {"^", Opcode::Xor},   {"", ir::kExchange},  {"expecting", ir::kCompareAndSwap}};
  return kCombiners.at(atomic.text);
}

}  // namespace

ValueId read(Context& context, const Place& place, const std::optional<Tile>& otherwise) {
  const Parameter& tensor = context.kernel[place.param];
  if (tensor.access == Access::Out) {
    context.fail(Diag::BadAccess, place.loc, fmt::format("`{}` is `out`, so it cannot be read", tensor.name),
                 "declare it `inout`, or keep the value in a `var`");
  }
  const ValueId fill = fill_value(context, otherwise, tensor.element);
  const ValueId value =
      context.builder.value(Opcode::Load, access_operands(place, fill, context.builder.boolean(true)),
                            {tensor.element, place.dims | context.dims(fill)}, {.param = place.param});
  return unpacked(context, value);
}

ValueId read_parameter(Context& context, ir::ParamId param) {
  const Parameter& declared = context.kernel[param];
  if (!declared.is_tensor)
    return unpacked(context, context.builder.value(Opcode::Scalar, {}, {declared.element}, {.param = param}));
  return read(context, place_of(context, param, {}, context.builder.loc));
}

DimSet dims_to_subscript(Context& context, Entity& base) {
  const auto* param = base.as<ir::ParamId>();
  if (param != nullptr && context.kernel[*param].is_tensor) return axes_of(context.kernel[*param]);
  base.meaning = Tile{settle(context, as_tile(context, base))};
  return context.dims(base.as<Tile>()->value);
}

ValueId subscript(Context& context, const Entity& base, std::span<const Replacement> replacements,
                  const std::optional<Tile>& otherwise, std::string remedy) {
  if (const auto* param = base.as<ir::ParamId>())
    return read(context, place_of(context, *param, replacements, context.builder.loc), otherwise);
  const ValueId x = base.as<Tile>()->value;
  Type type = context.kernel.type(x);
  const ValueId fill = fill_value(context, otherwise, type.element);
  std::vector<ValueId> operands = {x, fill};
  ir::Attributes attributes;
  DimSet added = context.dims(fill);
  for (const auto& [dim, position, loc] : replacements) {
    if (!is_whole(context.kernel, dim) && !is_twinned(context.kernel, dim)) {
      context.fail(
          Diag::BadSubscript, loc,
          fmt::format("a tile holds only part of {}, so it cannot be subscripted there", context.spell(DimSet{dim})),
          std::move(remedy));
    }
    operands.push_back(position);
    attributes.dims.push_back(dim);
    type.dims = type.dims - DimSet{dim};
    added |= context.dims(position);
  }
  type.dims |= added;
  return context.builder.value(Opcode::Gather, std::move(operands), type, std::move(attributes));
}

Tile evaluate_subscript(Context& context, const Expr& expr) {
  Entity base = evaluate(context, expr.operands[0]);
  const std::vector<Replacement> replacements = evaluate_replacements(context, expr, dims_to_subscript(context, base));
  const Expr* otherwise = else_of(expr);
  return typed(context,
               subscript(context, base, replacements,
                         otherwise != nullptr ? std::optional(evaluate_tile(context, *otherwise)) : std::nullopt,
                         "subscript the tensor instead; on a tile, a subscript takes whole dimensions and twins"));
}

Place evaluate_target(Context& context, const Expr& target) {
  const bool is_subscripted = target.kind == Expr::Kind::Subscript;
  const bool is_reshaped = is_reshape(context, target);
  const Expr& base = is_subscripted ? target.operands[0] : is_reshaped ? target.operands[1] : target;
  if (base.kind != Expr::Kind::Name) {
    context.fail(Diag::NotAssignable, target.loc, "only a `var` or a tensor can be assigned");
  }
  const Entity& entity = look_up(context, {base.text, base.loc});
  const auto* param = entity.as<ir::ParamId>();
  if (entity.as<Absent>() != nullptr) fail_kind(context, {entity.meaning, base.loc}, "a tensor");
  if (entity.as<std::shared_ptr<Variable>>() != nullptr) {
    context.fail(Diag::NotAssignable, base.loc,
                 fmt::format("`{}` is a `var`, and only a tensor is written this way", base.text),
                 "assign the whole `var`, choosing elements as in `v = x if @N == i;`");
  }
  if (param == nullptr || !context.kernel[*param].is_tensor) {
    context.fail(Diag::NotAssignable, base.loc, fmt::format("`{}` is neither a `var` nor a tensor", base.text),
                 "a value that changes is declared with `var`", {{entity.loc, "it is declared here"}});
  }
  if (context.kernel[*param].access == Access::In) {
    context.fail(Diag::BadAccess, base.loc, fmt::format("`{}` is read only", context.kernel[*param].name),
                 "declare it `out` or `inout`");
  }
  if (is_subscripted && else_of(target) != nullptr) {
    context.fail(Diag::BadSubscript, else_of(target)->loc, "a target has no `else`",
                 "a write outside the tensor is dropped");
  }
  const DimSet axes = axes_of(context.kernel[*param]);
  std::vector<Replacement> replacements;
  if (is_subscripted) replacements = evaluate_replacements(context, target, axes);
  if (is_reshaped) replacements = evaluate_reshape(context, target, axes);
  return place_of(context, *param, replacements, base.loc);
}

void write(Context& context, const Place& place, const Tile& value, const std::optional<Tile>& condition) {
  context.builder.add(Opcode::Store, update_operands(context, place, value, condition, place.dims), {},
                      {.param = place.param});
}

ValueId update_atomically(Context& context, const Expr& atomic, bool wanted) {
  const Opcode combiner = combiner_of(atomic);
  const bool compares = combiner == ir::kCompareAndSwap;
  const auto values = std::span(atomic.operands).subspan(1, compares ? 2 : 1);
  const TrailingCondition trailing(context,
                                   &values.back() != &atomic.operands.back() ? &atomic.operands.back() : nullptr);
  if (!wanted && trailing.never_holds()) {
    trailing.run();
    return {};
  }
  const Place place = evaluate_target(context, atomic.operands[0]);
  const Parameter& tensor = context.kernel[place.param];
  if (tensor.access != Access::InOut) {
    context.fail(Diag::BadAccess, place.loc,
                 fmt::format("`{}` is `out`, and `atomic` reads what it combines into", tensor.name),
                 "declare it `inout`");
  }
  if (tensor.element == Element::Bool) {
    context.fail(Diag::BadOperands, place.loc,
                 fmt::format("`atomic` combines numbers, and `{}` is `bool`", tensor.name), "use an integer tensor");
  }
  if (has_trait(combiner, ir::kOnIntegers) && is_float(tensor.element)) {
    context.fail(
        Diag::BadOperands, place.loc,
        fmt::format("`atomic {}=` takes integers, and `{}` is `{}`", atomic.text, tensor.name, name_of(tensor.element)),
        "use an integer tensor");
  }
  std::vector<Tile> tiles;
  for (const Expr& operand : values) tiles.push_back(evaluate_tile(context, operand));
  const std::optional<Tile> condition = trailing.run();
  std::vector<ValueId> operands =
      update_operands(context, place, tiles[0], condition, combiner == Opcode::Add ? DimSet{} : place.dims);
  if (compares) operands.push_back(as_data(context, place, tiles[1]));
  // One that replaces is what locks and flags are made of, so it orders the accesses round it even if it has no name.
  wanted = wanted || compares || combiner == ir::kExchange;
  const Type old{tensor.element, place.dims};
  const ir::OpId op = context.builder.add(Opcode::Atomic, std::move(operands), {&old, wanted ? 1U : 0U},
                                          {.param = place.param, .combiner = combiner});
  return wanted ? context.kernel[op].result() : ValueId();
}

}  // namespace tkw::sema
