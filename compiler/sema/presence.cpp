#include "compiler/sema/presence.h"

#include <set>

#include "compiler/sema/operators.h"

namespace tkw::sema {

std::vector<ValueId> conjuncts_for(Context& context, DimSet span, DimSet along, std::string_view what) {
  std::vector<ValueId> conditions;
  for (const Conjunct& conjunct : context.conjuncts) {
    const DimSet dims = context.dims(conjunct.condition);
    if (span.contains(dims)) {
      conditions.push_back(conjunct.condition);
    } else if (!(along & dims).empty() && !(span & conjunct.loop).empty()) {
      context.fail(Diag::PartialConjunct, context.builder.loc,
                   fmt::format("this {} {} does not span {}, as a conjunct of `where` does", what,
                               context.spell(along & dims), context.spell(dims - span)),
                   "the result would depend on the tile sizes; move it to a loop without that conjunct",
                   {{conjunct.loc, fmt::format("the conjunct spans {}", context.spell(dims))}});
    }
  }
  return conditions;
}

ValueId presence(Context& context, DimSet span, DimSet along, std::string_view what) {
  ValueId all = context.builder.boolean(true);
  for (const ValueId condition : conjuncts_for(context, span, along, what)) {
    all = combine(context, Opcode::And, all, condition);
  }
  return all;
}

void expect_no_conjunct(Context& context, DimSet dims, std::string_view what) {
  for (const Conjunct& conjunct : context.conjuncts) {
    const DimSet common = context.dims(conjunct.condition) & dims;
    if (common.empty()) continue;
    context.fail(
        Diag::PartialConjunct, context.builder.loc,
        fmt::format("{} cannot leave out the elements along {} that `where` does", what, context.spell(common)),
        "give those elements a value with `?:`, in a loop without that conjunct",
        {{conjunct.loc, "the conjunct is here"}});
  }
}

ValueId select_present(Context& context, ValueId present, ValueId x, ValueId otherwise) {
  return truth_of(context, present) == true ? x : context.builder.apply(Opcode::Select, {present, x, otherwise});
}

std::vector<ValueId> split_conjuncts(Context& context, ValueId condition) {
  std::vector<ValueId> conjuncts;
  std::set<ValueId> seen;
  for (std::vector<ValueId> pending = {condition}; !pending.empty();) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    const ir::Op& op = context.kernel.def(value);
    if (op.code == Opcode::And || op.code == Opcode::Broadcast) {
      pending.insert(pending.end(), op.operands.rbegin(), op.operands.rend());
    } else if (truth_of(context, value) != true) {
      conjuncts.push_back(value);
    }
  }
  return conjuncts;
}

}  // namespace tkw::sema
