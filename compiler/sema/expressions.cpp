#include "compiler/sema/expressions.h"

#include "compiler/sema/advice.h"
#include "compiler/sema/builtins.h"
#include "compiler/sema/calls.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/memory.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/slots.h"

namespace tkw::sema {
namespace {

using syntax::Expr;

constexpr size_t kBytesPerStep = 256;

/// The steps that each copy of a string or a tuple counts as. Calls could otherwise double a tuple without end.
size_t bulk_of(const Entity& entity) {
  if (const auto* text = entity.as<std::string>()) return text->size() / kBytesPerStep;
  size_t bulk = 0;
  if (const auto* tuple = entity.as<Entity::Tuple>()) {
    for (const Entity& item : *tuple) bulk += 1 + bulk_of(item);
  }
  return bulk;
}

std::string describe(const Context& context, const Entity& entity) {
  const ir::Kernel& kernel = context.kernel;
  if (const auto* param = entity.as<ir::ParamId>()) return fmt::format("the parameter `{}`", kernel[*param].name);
  if (const auto* dim = entity.as<DimId>()) return fmt::format("the dimension `{}`", kernel[*dim].name);
  if (const auto* type = entity.as<Element>()) return fmt::format("the type `{}`", name_of(*type));
  if (const auto* tuple = entity.as<Entity::Tuple>()) {
    return tuple->empty() ? "a call that gives no value" : fmt::format("a tuple of {}", tuple->size());
  }
  if (const auto* absent = entity.as<Absent>())
    return absent->name == kNone ? "`none`"
                                 : fmt::format("the optional tensor `{}`, which may be left out", absent->name);
  if (const auto* builtin = entity.as<const Builtin*>()) return "the built-in function " + (*builtin)->quoted();
  if (entity.as<std::string>() != nullptr) return "a string";
  if (entity.as<std::shared_ptr<const TensorRef>>() != nullptr) return "a tensor";
  return entity.as<const syntax::Function*>() != nullptr ? "a function" : "a value";
}

Entity evaluate_deferred(Context& context, Deferred& deferred, SourceLoc use) {
  if (deferred.failed) context.reject();
  if (deferred.known) {
    Tile tile = deferred.known->traits;
    tile.value = context.builder.constant(deferred.known->element, deferred.known->number);
    if (const auto& precise = deferred.known->in_f64) tile.in_f64 = context.builder.constant(Element::F64, *precise);
    return {tile};
  }
  if (deferred.in_progress) {
    context.fail(Diag::CyclicConstraint, use,
                 fmt::format("`{}` is defined in terms of itself", deferred.constant->name.text));
  }
  const Scoped in_progress(deferred.in_progress, true);
  const Scoped scope(context.scope, deferred.scope);
  Entity entity;
  deferred.failed = !Context::attempt([&] { entity = evaluate_constant(context, *deferred.constant); });
  if (deferred.failed) context.reject();
  const auto* tile = entity.as<Tile>();
  if (tile != nullptr && context.kernel.def(tile->value).code == Opcode::Constant &&
      !context.unfolded.contains(tile->value)) {
    const auto in_f64 = tile->in_f64 ? ir::constant_of(context.kernel, tile->in_f64) : std::nullopt;
    deferred.known = {context.element(*tile), context.kernel.def(tile->value).attributes.number, in_f64, *tile};
  }
  return entity;
}

Entity evaluate_name(Context& context, const Expr& expr) {
  if (context.scope->find(expr.text) == nullptr) {
    if (expr.text == kNone) return {Absent{expr.text}};
    if (const std::optional<Element> element = parse_element(expr.text)) return {*element};
    if (const Builtin* builtin = find_builtin(expr.text)) return {builtin};
  }
  const Entity& entity = look_up(context, {expr.text, expr.loc});
  if (const auto* variable = entity.as<std::shared_ptr<Variable>>()) {
    // A `var` is no constant, whatever it holds now. A `Bitcast` that changes nothing hides that, and is dropped later.
    const ValueId held = in_step(context, (*variable)->current);
    const bool is_known = ir::constant_of(context.kernel, held).has_value();
    return {
        typed(context, is_known ? context.builder.value(Opcode::Bitcast, {held}, context.kernel.type(held)) : held)};
  }
  if (const auto* tile = entity.as<Tile>()) {
    if (const ValueId moved = in_step(context, tile->value); moved != tile->value) return {typed(context, moved)};
  }
  if (const auto* deferred = entity.as<std::shared_ptr<Deferred>>())
    return evaluate_deferred(context, **deferred, expr.loc);
  if (const auto* symbol = entity.as<ir::SymbolId>()) {
    const ValueId value = context.builder.value(Opcode::Symbol, {}, {Element::I64}, {.symbol = *symbol});
    return {Tile{value, expr.loc, Tile::Nature::Literal}};
  }
  return entity;
}

/// Whether it is a decimal number that only a `u64` holds. A hexadecimal one is the bits of an `i64`.
bool is_past_i64(const Expr& expr) {
  const auto* integer = std::get_if<int64_t>(&expr.number);
  return expr.kind == Expr::Kind::Number && integer != nullptr && *integer < 0 &&
         expr.text.find_first_of("xX") == std::string::npos;
}

Tile evaluate_literal(Context& context, const Expr& expr) {
  if (is_past_i64(expr)) return typed(context, context.builder.constant(Element::U64, expr.number));
  if (expr.kind == Expr::Kind::Boolean) return typed(context, context.builder.constant(Element::Bool, expr.number));
  const Element element = std::holds_alternative<double>(expr.number) ? Element::F64 : Element::I64;
  return {context.builder.constant(element, expr.number), expr.loc, Tile::Nature::Literal};
}

/// The value of a condition that is resolved before its dead branch is checked.
std::optional<bool> resolved(Context& context, const Tile& condition) {
  const ValueId value = as_condition(context, condition);
  return context.dims(value).empty() ? truth_of(context, value) : std::nullopt;
}

Tile evaluate_unary(Context& context, const Expr& expr) {
  const Expr& operand = expr.operands[0];
  if (expr.text != "-" || !is_past_i64(operand)) return unary(context, expr.text, evaluate_tile(context, operand));
  if (operand.number != Number(INT64_MIN))
    context.fail(Diag::BadNumber, expr.loc, fmt::format("`-{}` does not fit in 64 bits", operand.text));
  return {context.builder.i64(INT64_MIN), expr.loc, Tile::Nature::Literal};
}

Tile evaluate_binary(Context& context, const Expr& expr) {
  const Tile left = evaluate_tile(context, expr.operands[0]);
  if ((expr.text == "&&" || expr.text == "||") && resolved(context, left) == (expr.text == "||")) return left;
  return binary(context, expr.text, left, evaluate_tile(context, expr.operands[1]));
}

Entity evaluate_conditional(Context& context, const Expr& expr) {
  const Tile condition = evaluate_tile(context, expr.operands[0]);
  if (const auto truth = resolved(context, condition)) return evaluate(context, expr.operands[*truth ? 1 : 2]);
  const Tile if_true = evaluate_tile(context, expr.operands[1]);
  return {choose(context, condition.value, if_true, evaluate_tile(context, expr.operands[2]))};
}

Entity evaluate_tuple(Context& context, const Expr& expr) {
  Entity::Tuple items;
  for (const Expr& operand : expr.operands) items.push_back(evaluate(context, operand));
  return {std::move(items)};
}

Entity evaluate_leaf(Context& context, const Expr& expr) {
  if (expr.kind == Expr::Kind::String) return {expr.text};
  if (expr.kind == Expr::Kind::Type) return {parse_element(expr.text).value_or(Element::F32)};
  if (expr.kind != Expr::Kind::Position) return {evaluate_literal(context, expr)};
  return {typed(context, position_of(context, look_up_dim(context, {expr.text, expr.loc}), expr.loc))};
}

Tile evaluate_operation(Context& context, const Expr& expr) {
  switch (expr.kind) {
    case Expr::Kind::Unary: return evaluate_unary(context, expr);
    case Expr::Kind::Binary: return evaluate_binary(context, expr);
    case Expr::Kind::Subscript: return evaluate_subscript(context, expr);
    default: return typed(context, update_atomically(context, expr, true));
  }
}

Entity evaluate_node(Context& context, const Expr& expr) {
  if (expr.kind == Expr::Kind::Name) return evaluate_name(context, expr);
  if (expr.kind == Expr::Kind::Conditional) return evaluate_conditional(context, expr);
  if (expr.kind == Expr::Kind::Call) return evaluate_call(context, expr);
  if (expr.kind == Expr::Kind::Tuple) return evaluate_tuple(context, expr);
  if (expr.operands.empty()) return evaluate_leaf(context, expr);
  return {evaluate_operation(context, expr)};
}

/// Makes a `-D` the sort of thing that it replaces: `-D FLAG=1` is true, and `-D SCALE=2` a real.
Entity conform(Context& context, Entity given, const Entity& original, const syntax::Name& name) {
  const bool is_type = original.as<Element>() != nullptr;
  if (is_type != (given.as<Element>() != nullptr)) {
    context.fail(Diag::BadDefine, given.loc, fmt::format("`{}` is {}", name.text, is_type ? "a type" : "not a type"),
                 {}, {{name.loc, "it is declared here"}});
  }
  const auto* model = original.as<Tile>();
  const auto* tile = given.as<Tile>();
  if (model == nullptr || tile == nullptr || context.element(*tile) != Element::I64) return given;
  const Element element = context.element(*model);
  const bool is_typed = model->is_typed() && !model->in_f64;
  const ValueId value = convert(context, *tile, model->in_f64 ? Element::F64 : element);
  return {Tile{value, tile->loc, is_typed ? model->nature : tile->nature}};
}

}  // namespace

Entity evaluate(Context& context, const Expr& expr) {
  const auto level = context.descend(expr.loc);
  const Scoped loc(context.builder.loc, expr.loc);
  Entity entity = evaluate_node(context, expr);
  entity.loc = expr.loc;
  context.spend(bulk_of(entity), expr.loc);
  return entity;
}

Tile evaluate_tile(Context& context, const Expr& expr) { return as_tile(context, evaluate(context, expr)); }

Entity evaluate_define(Context& context, const Expr& expr) {
  // Python spells these two so.
  if (expr.kind == Expr::Kind::Name && (expr.text == "True" || expr.text == "False")) {
    return {Tile{context.builder.boolean(expr.text == "True"), expr.loc}, expr.loc};
  }
  Scope nothing;
  const Scoped scope(context.scope, &nothing);
  return evaluate(context, expr);
}

Entity evaluate_constant(Context& context, const syntax::Constant& constant) {
  Entity entity = evaluate(context, constant.value);
  if (const Expr* define = context.define(constant.name.text)) {
    entity = conform(context, evaluate_define(context, *define), entity, constant.name);
  }
  if (entity.as<Element>() != nullptr || entity.as<std::string>() != nullptr) return entity;
  Tile tile = as_tile(context, entity);
  // Inexact functions have no formula, so this looks at the leaves.
  for (std::vector<ValueId> pending = {tile.value}; !pending.empty();) {
    const ir::Op& op = context.kernel.def(pending.back());
    const auto step = context.descend(op.loc);
    pending.pop_back();
    if (op.code == Opcode::Position || op.code == Opcode::Group || (!is_leaf(op.code) && !is_elementwise(op.code))) {
      context.fail(Diag::NotConstant, constant.value.loc,
                   fmt::format("the value of `{}` is not a constant", constant.name.text), "name it with `let`");
    }
    pending.insert(pending.end(), op.operands.begin(), op.operands.end());
  }
  // Naming a quotient, as in `const HALF = D / 2;`, says that it is meant. One that rounds to nothing is not.
  tile.is_quotient &= ir::constant_of(context.kernel, tile.value) == Number(int64_t{0});
  return {tile, entity.loc};
}

const Entity& look_up(Context& context, const syntax::Name& name) {
  const Entity* entity = context.scope->find(name.text);
  if (entity == nullptr && is_builtin(name.text)) {
    context.fail(Diag::WrongKind, name.loc,
                 fmt::format("`{}` is a built-in function, and can only be called", name.text));
  }
  if (entity == nullptr) {
    context.fail(Diag::UnknownName, name.loc, fmt::format("unknown name `{}`", name.text),
                 advise_name(context, name.text));
  }
  if (entity->as<Poison>() != nullptr) context.reject();
  return *entity;
}

DimId look_up_dim(Context& context, const syntax::Name& name) {
  return as_dim(context, {look_up(context, name).meaning, name.loc});
}

void fail_kind(Context& context, const Entity& entity, std::string_view expected, std::string remedy) {
  if (entity.as<Absent>() != nullptr)
    remedy = "use it only where `given(…)` of it holds, as in `given(bias) ? bias : 0`";
  context.fail(Diag::WrongKind, entity.loc, fmt::format("expected {}, found {}", expected, describe(context, entity)),
               std::move(remedy));
}

Tile as_tile(Context& context, const Entity& entity) {
  const Scoped loc(context.builder.loc, entity.loc);
  if (const auto* tile = entity.as<Tile>())
    return {tile->value, entity.loc, tile->nature, tile->is_quotient, tile->in_f64};
  if (const auto* dim = entity.as<DimId>()) return typed(context, extent_of(context, *dim, entity.loc));
  if (const auto* param = entity.as<ir::ParamId>()) return typed(context, read_parameter(context, *param));
  if (entity.as<std::shared_ptr<const TensorRef>>() != nullptr)
    fail_kind(context, entity, "a scalar", "a program runs on the host, so only its kernels can compute with tensors");
  const auto* tuple = entity.as<Entity::Tuple>();
  fail_kind(context, entity, "a value", tuple != nullptr && !tuple->empty() ? "unpack it: `let (a, b) = …;`" : "");
}

DimId as_dim(Context& context, const Entity& entity) {
  if (const auto* dim = entity.as<DimId>()) return *dim;
  fail_kind(context, entity, "a dimension", "dimensions go by name, as in `sum(x, N)` or `x[N: i]`");
}

Element as_type(Context& context, const Entity& entity) {
  if (const auto* type = entity.as<Element>()) return *type;
  fail_kind(context, entity, "a type");
}

Element as_value_type(Context& context, const Entity& entity) {
  const Element element = as_type(context, entity);
  if (bits_of(element) < 8) {
    context.fail(Diag::TypeMismatch, entity.loc,
                 fmt::format("`{}` is only for tensors and conversions", name_of(element)),
                 "hold the value as an `i8`, a `u8` or an `f32`");
  }
  return element;
}

const std::string& as_string(Context& context, const Entity& entity) {
  if (const auto* text = entity.as<std::string>()) return *text;
  fail_kind(context, entity, "a string");
}

}  // namespace tkw::sema
