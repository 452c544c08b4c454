#include "compiler/sema/statements.h"

#include "compiler/sema/control.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/exits.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/memory.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/presence.h"
#include "compiler/sema/slots.h"
#include "compiler/sema/trailing_condition.h"
#include "compiler/support/internal_error.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using syntax::Expr;

/// Names from an inlined `fn` are qualified, as in `gelu.t`.
std::string qualified(const Context& context, const std::string& name) {
  return context.call != nullptr ? context.call->function->name.text + "." + name : name;
}

/// A value keeps its first name, but one from the kernel's body replaces one from a `fn`.
void name_value(Context& context, ValueId value, const std::string& name) {
  std::string& current = context.kernel[value].name;
  if (current.empty() || (context.call == nullptr && current.find('.') != std::string::npos)) current = name;
}

std::vector<Tile> unpack(Context& context, const Entity& value, size_t count) {
  if (count == 1) return {as_tile(context, value)};
  const auto* tuple = value.as<Entity::Tuple>();
  if (tuple == nullptr || tuple->size() != count) {
    context.fail(Diag::TupleMismatch, value.loc,
                 fmt::format("expected {} values, found {}", count, tuple != nullptr ? tuple->size() : 1));
  }
  std::vector<Tile> tiles;
  for (const Entity& item : *tuple) tiles.push_back(as_tile(context, item));
  return tiles;
}

Type evaluate_type(Context& context, const syntax::TypeExpr& written) {
  Type type{as_value_type(context, evaluate(context, written.element))};
  DimSet seen;
  for (const syntax::Name& name : written.dims.value_or(std::vector<syntax::Name>())) {
    const DimId dim = look_up_dim(context, name);
    if (seen.contains(dim)) {
      context.fail(Diag::DimensionMismatch, name.loc, fmt::format("a type cannot name `{}` twice", name.text),
                   fmt::format("declare a twin: `dim J like {};`", name.text));
    }
    seen.insert(dim);
    if (!is_unit(context.kernel, dim)) type.dims.insert(dim_or_slots(context, dim));
  }
  return type;
}

void bind(Context& context, const syntax::Binding& binding, const syntax::Name& name, const Tile& tile) {
  const std::string quoted = fmt::format("`{}`", name.text);
  ValueId value;
  if (binding.type) {
    value = convert_implicitly(context, tile, evaluate_type(context, *binding.type), quoted);
  } else {
    const Element element = settled_type(context, tile);
    value = convert(context, tile, binding.is_variable ? promoted(element) : element);
  }
  const std::string full_name = qualified(context, name.text);
  name_value(context, value, full_name);
  if (context.call == nullptr || !context.bound.contains(name.text)) context.bound[name.text] = value;
  if (binding.is_variable) {
    context.declare(name, {std::make_shared<Variable>(Variable{full_name, context.kernel.type(value), value})});
  } else {
    context.declare(name, {Tile{value}});
  }
}

void execute(Context& context, const syntax::Binding& binding) {
  const bool bound = Context::attempt([&] {
    const std::vector<Tile> tiles = unpack(context, evaluate(context, binding.value), binding.names.size());
    for (size_t i = 0; i < tiles.size(); ++i) bind(context, binding, binding.names[i], tiles[i]);
  });
  if (bound) return;
  for (const syntax::Name& name : binding.names) context.scope->names[name.text] = {Poison{}, name.loc};
}

void execute(Context& context, const syntax::Constant& constant) {
  Entity value;
  Context::attempt([&] { value = evaluate_constant(context, constant); });
  context.declare(constant.name, value);
}

void assign_variable(Context& context, Variable& variable, const Tile& tile, const std::optional<Tile>& condition,
                     const std::string& quoted) {
  const ValueId before = in_step(context, variable.current);
  const Type type = context.kernel.type(before);
  const ValueId value = convert_implicitly(context, tile, type, quoted);
  ValueId present = presence(context, type.dims);
  if (condition) {
    as_condition(context, *condition);
    present = combine(context, Opcode::And, present,
                      convert_implicitly(context, *condition, {Element::Bool, type.dims}, quoted));
  }
  variable.current = in_slots(context, select_present(context, present, value, before), variable.current);
  ++variable.assignments;
  name_value(context, value, variable.name);
  name_value(context, variable.current, variable.name);
}

void assign(Context& context, const Expr& target, const std::string& combiner, Tile value,
            const std::optional<Tile>& condition) {
  const Entity* entity = target.kind == Expr::Kind::Name ? context.scope->find(target.text) : nullptr;
  // An earlier `let` may have discarded a part too.
  if (target.kind == Expr::Kind::Name && target.text == "_" && (entity == nullptr || entity->as<Tile>() != nullptr))
    return;
  if (target.kind == Expr::Kind::Name && entity == nullptr) {
    context.fail(Diag::UnknownName, target.loc, fmt::format("unknown name `{}`", target.text),
                 fmt::format("declare it, as in `let {} = …;`, or with `var`", target.text));
  }
  if (const auto* variable = entity != nullptr ? entity->as<std::shared_ptr<Variable>>() : nullptr) {
    if (!combiner.empty())
      value = binary(context, combiner, typed(context, in_step(context, (*variable)->current)), value);
    return assign_variable(context, **variable, value, condition, fmt::format("`{}`", target.text));
  }
  const Place place = evaluate_target(context, target);
  if (!combiner.empty()) value = binary(context, combiner, typed(context, read(context, place)), value);
  write(context, place, value, condition);
}

void execute(Context& context, const syntax::Assignment& assignment) {
  const Expr& target = assignment.target;
  const auto targets = target.kind == Expr::Kind::Tuple ? std::span(target.operands) : std::span(&target, 1);
  const TrailingCondition trailing(context, assignment.condition ? &*assignment.condition : nullptr);
  const std::vector<Tile> values = trailing.never_holds()
                                       ? std::vector<Tile>()
                                       : unpack(context, evaluate(context, assignment.value), targets.size());
  const std::optional<Tile> condition = trailing.run();
  for (size_t i = 0; i < values.size(); ++i) assign(context, targets[i], assignment.combiner, values[i], condition);
}

void execute(Context& context, const syntax::Effect& effect) {
  if (effect.expr.kind == Expr::Kind::Atomic) {
    update_atomically(context, effect.expr, false);
    return;
  }
  const Entity result = evaluate(context, effect.expr);
  const bool is_own = context.scope->find(effect.expr.operands[0].text) != nullptr;
  if (result.as<Tile>() != nullptr && !is_own) {
    context.warn(Diag::UnusedResult, effect.expr.loc, "the result of this call is not used",
                 "a call changes none of its arguments; assign the result");
  }
}

void execute(Context& context, const syntax::Temp& temp) {
  context.scope->names[temp.name.text] = {Poison{}, temp.name.loc};
  context.fail(Diag::MisplacedConstruct, context.builder.loc, "only a program has temps",
               "keep a tile in a `let` or a `var`");
}

void execute(Context& /*context*/, const syntax::Invocation& /*call*/) {
  throw InternalError("only a program's calls are parsed as invocations");
}

void execute(Context& context, const syntax::Break& /*exit*/) {
  if (context.exits.loop == nullptr) {
    context.fail(
        Diag::MisplacedConstruct, context.builder.loc, "this `break` is in no loop",
        context.call != nullptr ? "a `fn` cannot leave its caller's loop" : "end the workgroup with `return;`");
  }
  context.exits.loop->current = context.builder.boolean(true);
}

void execute(Context& context, const syntax::Return& statement) {
  Call* call = context.call;
  if (call == nullptr && statement.value)
    context.fail(Diag::MisplacedConstruct, context.builder.loc, "a kernel returns no value",
                 "write results to `out` tensors");
  if (call == nullptr) {
    context.exits.kernel->current = context.builder.boolean(true);
    return;
  }
  call->result = Entity{};
  if (call->block != context.builder.block) {
    context.fail(Diag::MisplacedConstruct, context.builder.loc,
                 "a `return` cannot be in a loop, nor under a condition that is not constant",
                 "keep the result in a `var` and return that, or choose with `c ? a : b`");
  }
  call->result = statement.value ? evaluate(context, *statement.value) : Entity{Entity::Tuple{}};
}

}  // namespace

void execute_statement(Context& context, const syntax::Statement& statement) {
  std::visit([&](const auto& node) { execute(context, node); }, statement.node);
}

void execute_block(Context& context, std::span<const syntax::Statement> block) {
  Scope inner{context.scope};
  const Scoped scope(context.scope, &inner);
  for (const syntax::Statement& statement : block) {
    if (context.call != nullptr && context.call->result) return;
    const auto level = context.descend(statement.loc);
    const Scoped loc(context.builder.loc, statement.loc);
    const auto may_be_set = [&](const Variable* flag) { return truth_of(context, flag->current) != false; };
    if (std::ranges::any_of(flags_of(context.exits), may_be_set)) {
      const Scoped nesting(context.depth, context.depth + (limits::kExpressionDepth / limits::kNesting));
      return execute_unless_left(context, block.subspan(&statement - block.data()));
    }
    // A rejection may leave the builder in a region.
    const Scoped region(context.builder.block, context.builder.block);
    Context::attempt([&] { execute_statement(context, statement); });
  }
}

}  // namespace tkw::sema
