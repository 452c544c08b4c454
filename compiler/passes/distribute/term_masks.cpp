// Prepares the masks that are seldom evaluated: those of a product's terms, and tiles on demand.
//
// Requires padding. Guarantees that each has a copy of its own, which needs no registers, and that a product knows the
// steps at which it leaves no term out.
//
//     mma %p, %v, %acc, false, (le %n, %m)      becomes     mma %p, %v, %acc, (le %last_n, %first_m), (le %n, %m)

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/indexing.h"
#include "compiler/analysis/interior.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/recompute.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// An infinity or a NaN in an operand that lacks a mask's dimensions sends all the rows down the slow path.
void check_rows_stay_apart(const Kernel& kernel, const Op& product, DimSet rows) {
  for (const ValueId operand : std::span(product.operands).first(2)) {
    const DimSet dims = kernel.type(operand).dims;
    const auto is_zeroed = [&](ValueId mask) { return dims.contains(kernel.type(mask).dims); };
    if ((dims & rows).empty() || std::ranges::all_of(term_masks_of(product), is_zeroed)) continue;
    throw Refusal(Diag::NotInvariant, product.loc,
                  fmt::format("`{}` cannot be invariant: a NaN at one position would change how this product, which "
                              "leaves terms out, rounds at the others",
                              kernel[*(dims & rows).begin()].name),
                  "set an operand to zero in place of the condition, or give each position a workgroup");
  }
}

/// `mask`, without the scalars by which `intervals` says that it holds throughout a tile.
ValueId by_elements(Builder& b, ValueId mask) {
  const Op op = b.kernel.def(mask);
  if (op.code == Opcode::Or && op.attributes.unlikely) return op.operands[1];
  if (op.code == Opcode::Broadcast) return b.broadcast(by_elements(b, op.operands[0]), b.kernel.type(mask).dims);
  if (op.code != Opcode::And) return mask;
  const ValueId left = by_elements(b, op.operands[0]);
  return b.apply(Opcode::And, {left, by_elements(b, op.operands[1])});
}

}  // namespace

void term_masks(Kernel& kernel, Context& context) {
  Indexing indexing(kernel, context.known);
  Rewriter b(kernel);
  b.run([&](OpId id) {
    Op& op = kernel[id];
    if (const ValueId tile = tile_on_demand(op); tile && is_recomputable(kernel, tile))
      op.operands.back() = recompute(b, tile);
    if (term_masks_of(op).empty()) return b.keep(id);
    const DimSet rows = span_of(kernel, op) & invariant_dims(kernel);
    check_rows_stay_apart(kernel, op, rows);
    ValueId all_present = b.boolean(true);
    for (ValueId& mask : std::span(op.operands).subspan(kFirstTermMaskOperand)) {
      // Whether a step may take the slow path must not depend on what the other rows hold.
      if (!rows.empty()) mask = by_elements(b, mask);
      const Interior interior = interior_of(b, indexing, mask);
      const bool is_known = conjuncts_of(kernel, interior.rest).empty();
      all_present = b.apply(Opcode::And, {all_present, is_known ? interior.inside : b.boolean(false)});
      if (is_recomputable(kernel, mask)) mask = recompute(b, mask);
    }
    op.operands[kAllPresentOperand] = all_present;
    b.append(id);
  });
}

}  // namespace tkw::passes
