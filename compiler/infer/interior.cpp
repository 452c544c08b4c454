#include "compiler/infer/interior.h"

namespace tkw::infer {

Interior interior_of(Builder& b, Indexing& indexing, ValueId mask) {
  const ValueId truth = b.boolean(true);
  Interior interior{truth, truth};
  const auto require = [&](ValueId& all, ValueId condition) { all = b.apply(Opcode::And, {all, condition}); };
  for (const ValueId conjunct : conjuncts_of(b.kernel, mask)) {
    const std::optional<Expr> slack = indexing.slack(conjunct);
    const std::optional<Expr> worst = slack ? indexing.lowest(*slack) : std::nullopt;
    if (b.kernel.type(conjunct).is_scalar()) {
      require(interior.inside, conjunct);
    } else if (worst && worst->range().max >= 0) {
      const ValueId margin = indexing.materialise(b, *worst);
      require(interior.inside, b.apply(Opcode::Le, {b.i64(0), margin}));
      interior.sheds_any = true;
    } else {
      require(interior.rest, conjunct);
    }
  }
  return interior;
}

}  // namespace tkw::infer
