#include <algorithm>

#include "compiler/infer/passes.h"
#include "compiler/infer/remarks.h"
#include "compiler/infer/steps.h"
#include "compiler/ir/rewriter.h"

namespace tkw::infer {
namespace {

/// Expressions that are all at least 0 exactly where `condition` holds; none if it has no such form.
std::vector<Expr> slacks_of(const Kernel& kernel, Indexing& indexing, ValueId condition) {
  if (std::optional<Expr> slack = indexing.slack(condition)) return {std::move(*slack)};
  const Op& op = kernel.def(condition);
  if (op.code != Opcode::Eq || !is_integer(kernel.type(op.operands[0]).element)) return {};
  const Expr difference = indexing.exact(op.operands[0]) - indexing.exact(op.operands[1]);
  return {difference, -difference};
}

/// Narrows the bounds of `loop`, and returns the scalar conditions that then hold at each of its steps.
std::vector<ValueId> trim(Builder& b, Context& context, Indexing& indexing, const Structure& structure, OpId loop) {
  Kernel& kernel = b.kernel;
  Steps steps{kernel[loop].operands[0], kernel[loop].operands[1]};
  std::vector<ValueId> implied;
  for (const OpId id : kernel[kernel[loop].regions[0]].ops) {
    if (kernel[id].code != Opcode::Where) continue;
    for (const ValueId conjunct : conjuncts_of(kernel, kernel[id].operands[0])) {
      const std::vector<Expr> slacks = slacks_of(kernel, indexing, conjunct);
      bool exact = !slacks.empty() && kernel.type(conjunct).is_scalar();
      bool trims = !structure.defined_inside(conjunct, loop);
      for (const Expr& slack : slacks) {
        const std::optional<Expr> best = indexing.highest(slack);
        const bool usable = best && is_linear_in(kernel, structure, loop, *best);
        if (usable) steps = steps_where(b, indexing, loop, *best, steps);
        exact = exact && usable;
        trims = trims || (usable && best->coefficient_of(Indexing::variable_of(counter_of(kernel, kernel[loop]))) != 0);
      }
      if (!trims) remark_untrimmed(context, kernel[id].loc);
      if (exact) implied.push_back(conjunct);
    }
  }
  kernel[loop].operands[0] = steps.begin;
  kernel[loop].operands[1] = steps.end;
  return implied;
}

}  // namespace

void bounds(Kernel& kernel, Context& context) {
  const Structure structure(kernel);
  Indexing indexing(kernel, context.known, /*present_only=*/true);
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    if (kernel[id].code == Opcode::Where) return;
    if (kernel[id].code == Opcode::Loop) {
      for (const ValueId implied : trim(rewriter, context, indexing, structure, id)) {
        const ValueId truth = rewriter.boolean(true);
        walk(kernel, kernel[id].regions[0],
             [&](OpId inner) { std::ranges::replace(kernel[inner].operands, implied, truth); });
      }
    }
    rewriter.keep(id);
  });
  simplify(kernel, context);
}

}  // namespace tkw::infer
