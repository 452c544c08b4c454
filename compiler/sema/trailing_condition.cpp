#include "compiler/sema/trailing_condition.h"

#include <utility>

#include "compiler/sema/expressions.h"
#include "compiler/sema/operators.h"

namespace tkw::sema {

TrailingCondition::TrailingCondition(Context& context, const syntax::Expr* expr) : context_(context) {
  if (expr == nullptr) return;
  aside_ = context.kernel.blocks.add({});
  const Scoped block(context.builder.block, aside_);
  condition_ = evaluate_tile(context, *expr);
}

bool TrailingCondition::never_holds() const {
  return condition_ && context_.kernel.type(condition_->value) == Type{Element::Bool} &&
         truth_of(context_, condition_->value) == false;
}

std::optional<Tile> TrailingCondition::run() const {
  if (!condition_) return std::nullopt;
  for (const ir::OpId op : std::exchange(context_.kernel[aside_].ops, {})) context_.builder.append(op);
  return condition_;
}

}  // namespace tkw::sema
