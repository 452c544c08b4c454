#include "compiler/sema/calls.h"

#include "compiler/sema/builtins.h"
#include "compiler/sema/conversions.h"
#include "compiler/sema/expressions.h"
#include "compiler/sema/offsets.h"
#include "compiler/sema/operators.h"
#include "compiler/sema/statements.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

/// Evaluates them in order, once their number is right.
std::vector<Entity> arguments_of(Context& context, const syntax::Expr& call, size_t least, size_t most,
                                 std::string usage) {
  const size_t count = call.operands.size() - 1;
  if (count < least || count > most) {
    const size_t wanted = count < least ? least : most;
    const std::string_view bound = least == most ? "" : count < least ? "at least " : "at most ";
    context.fail(Diag::ArgumentCount, call.loc,
                 fmt::format("`{}` takes {}{} argument{}, not {}", call.operands[0].text, bound, wanted,
                             wanted == 1 ? "" : "s", count),
                 std::move(usage));
  }
  std::vector<Entity> arguments;
  for (const syntax::Expr& operand : std::span(call.operands).subspan(1))
    arguments.push_back(evaluate(context, operand));
  return arguments;
}

void check_depth(Context& context, const syntax::Function& function, SourceLoc loc) {
  int depth = 0;
  for (const Call* frame = context.call; frame != nullptr; frame = frame->caller, ++depth) {
    if (frame->function == &function) {
      context.fail(Diag::Recursion, loc, fmt::format("`{}` calls itself", function.name.text),
                   "every call is inlined; repeat with `for` or `while`");
    }
  }
  if (depth >= limits::kCallDepth) {
    context.fail(Diag::LimitExceeded, loc, fmt::format("calls are nested more than {} deep", limits::kCallDepth));
  }
}

Entity call_function(Context& context, const syntax::Function& function, const syntax::Expr& expr) {
  std::string usage;
  for (const syntax::Name& param : function.params) usage += (usage.empty() ? "" : ", ") + param.text;
  const size_t count = function.params.size();
  return inline_call(context, function,
                     arguments_of(context, expr, count - function.defaults.size(), count,
                                  fmt::format("it is `fn {}({})`", function.name.text, usage)),
                     expr.loc);
}

Entity call_builtin(Context& context, const Builtin& builtin, const syntax::Expr& expr) {
  const std::string usage = fmt::format("write `{}({})`", builtin.name, builtin.usage);
  return builtin.call(context, builtin, arguments_of(context, expr, builtin.least, builtin.most, usage));
}

}  // namespace

Entity inline_call(Context& context, const syntax::Function& function, std::span<const Entity> arguments,
                   SourceLoc loc) {
  const size_t count = function.params.size();
  const size_t least = count - function.defaults.size();
  check_depth(context, function, loc);

  Call call{&function, loc, context.call, context.builder.block};
  Scope params{&context.session.globals};
  const Scoped frame(context.call, &call);
  const Scoped scope(context.scope, &params);
  const Scoped exits(context.exits, Exits{});
  for (size_t i = 0; i < count; ++i)
    context.declare(function.params[i],
                    i < arguments.size() ? arguments[i] : evaluate(context, function.defaults[i - least]));
  execute_block(context, function.body);
  if (call.result && call.result->as<Poison>() != nullptr) context.reject();
  return call.result.value_or(Entity{Entity::Tuple{}});
}

Entity evaluate_call(Context& context, const syntax::Expr& call) {
  const syntax::Expr& callee = call.operands[0];
  const Entity entity = evaluate(context, callee);
  if (const auto* function = entity.as<const syntax::Function*>()) return call_function(context, **function, call);
  if (const auto* builtin = entity.as<const Builtin*>()) return call_builtin(context, **builtin, call);
  if (entity.as<Element>() == nullptr) {
    fail_kind(
        context, entity, "a function",
        is_builtin(callee.text) ? fmt::format("this `{}` shadows the built-in function; rename it", callee.text) : "");
  }
  const Element element = as_type(context, entity);
  const Tile x = as_tile(context, arguments_of(context, call, 1, 1, {})[0]);
  return {typed(context, unpacked(context, keep_wrapped(context, convert(context, x, element))))};
}

}  // namespace tkw::sema
