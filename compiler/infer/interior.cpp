#include "compiler/infer/interior.h"

namespace tkw::infer {
namespace {

/// A scalar that implies `condition` throughout the tile, if there is one that can hold.
ValueId throughout(Builder& b, Indexing& indexing, ValueId condition) {
  const Op& op = b.kernel.def(condition);
  if (b.kernel.type(condition).is_scalar()) return condition;
  if (op.code == Opcode::And || op.code == Opcode::Or) {
    const ValueId left = throughout(b, indexing, op.operands[0]);
    const ValueId right = throughout(b, indexing, op.operands[1]);
    if (left && right) return b.apply(op.code, {left, right});
    return op.code == Opcode::And ? ValueId() : left ? left : right;
  }
  const std::optional<Expr> slack = indexing.slack(condition);
  const std::optional<Expr> worst = slack ? indexing.lowest(*slack) : std::nullopt;
  if (!worst || worst->range().max < 0) return {};
  return indexing.is_non_negative(b, *worst);
}

}  // namespace

Interior interior_of(Builder& b, Indexing& indexing, ValueId mask) {
  const ValueId truth = b.boolean(true);
  Interior interior{truth, truth};
  for (const ValueId conjunct : conjuncts_of(b.kernel, mask)) {
    const ValueId sure = throughout(b, indexing, conjunct);
    ValueId& all = sure ? interior.inside : interior.rest;
    all = b.apply(Opcode::And, {all, sure ? sure : conjunct});
    interior.sheds_any = interior.sheds_any || (sure && sure != conjunct);
  }
  return interior;
}

}  // namespace tkw::infer
