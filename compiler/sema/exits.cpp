#include "compiler/sema/exits.h"

#include <algorithm>

#include "compiler/sema/conversions.h"
#include "compiler/sema/operators.h"

namespace tkw::sema {
namespace {

ValueId negation(Context& context, ValueId condition) {
  const ir::Op& op = context.kernel.def(condition);
  return op.code == Opcode::Not ? op.operands[0] : apply(context, Opcode::Not, {condition});
}

}  // namespace

bool breaks(std::span<const syntax::Statement> statements) {
  return std::ranges::any_of(statements, [](const syntax::Statement& statement) {
    const auto* branch = std::get_if<syntax::If>(&statement.node);
    return branch != nullptr ? breaks(branch->then) || breaks(branch->otherwise)
                             : std::holds_alternative<syntax::Break>(statement.node);
  });
}

bool returns(std::span<const syntax::Statement> statements) {
  bool found = false;
  syntax::walk(statements, [&](const syntax::Statement& statement) {
    found = found || std::holds_alternative<syntax::Return>(statement.node);
  });
  return found;
}

Variable new_flag(Context& context, std::string name) {
  return {std::move(name), {Element::Bool}, context.builder.boolean(false)};
}

std::vector<Variable*> flags_of(const Exits& exits) {
  std::vector flags = {exits.loop, exits.kernel};
  std::erase(flags, nullptr);
  return flags;
}

ValueId goes_on(Context& context) {
  ValueId all = context.builder.boolean(true);
  for (const Variable* flag : flags_of(context.exits))
    all = combine(context, Opcode::And, all, negation(context, flag->current));
  return all;
}

void clear_flags(Context& context) {
  for (Variable* flag : flags_of(context.exits)) flag->current = context.builder.boolean(false);
}

ValueId flag_after(Context& context, ir::OpId branch, ValueId before, ValueId then, ValueId otherwise) {
  ir::Kernel& kernel = context.kernel;
  const auto is_known_outside = [&](ValueId flag) { return flag == before || truth_of(context, flag).has_value(); };
  if (!is_known_outside(then) || !is_known_outside(otherwise)) {
    for (const int arm : {0, 1})
      kernel[kernel[kernel[branch].regions[arm]].ops.back()].operands.push_back(arm == 0 ? then : otherwise);
    return kernel[branch].results.emplace_back(kernel.values.add({.type = {Element::Bool}, .def = branch}));
  }
  // The usual `if c { return; }` leaves the plain condition, which later passes can reason about.
  const auto outside = [&](ValueId flag) {
    const std::optional<bool> truth = truth_of(context, flag);
    return truth ? context.builder.boolean(*truth) : flag;
  };
  if (truth_of(context, then) == truth_of(context, otherwise)) return outside(then);
  const ValueId condition = kernel[branch].operands[0];
  const ValueId by_then = combine(context, Opcode::And, condition, outside(then));
  const ValueId fails = negation(context, condition);
  return combine(context, Opcode::Or, by_then, combine(context, Opcode::And, fails, outside(otherwise)));
}

}  // namespace tkw::sema
