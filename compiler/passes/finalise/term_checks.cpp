// Decides where a `wgmma` with term masks looks for an infinity or a NaN.
//
// Requires the final live ranges. Guarantees that each either checks its result or has a buffer of zeros.
//
//     %acc = await (mma %p, %v, %old, …)      becomes     %acc = add %old, (await (mma %p, %v, 0, … checks_result))

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/indexing.h"
#include "compiler/analysis/pressure.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/recompute.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/finalise/registers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/schedule/accumulators.h"

namespace tkw::passes {
namespace {

/// Checking the result costs a few instructions, where checking an operand reads all of it again. But the result must
/// then be kept apart from the accumulator until it is awaited, and the masks must last that long.
bool can_check_result(Kernel& kernel, const Context& context, const Structure& structure, const Op& product) {
  // One row's NaN would send its neighbours down the slow path too, which rounds differently.
  if (!(span_of(kernel, product) & invariant_dims(kernel)).empty()) return false;
  const std::span<const OpId> users = structure.users(product.result());
  const auto is_computed = [&](ValueId mask) { return kernel[mask].home == Home::None; };
  if (has_partial_sums(product) || users.size() != 1 || !std::ranges::all_of(term_masks_of(product), is_computed))
    return false;
  Op& await = kernel[users[0]];
  if (await.code != Opcode::Await || await.results.empty() ||
      structure.block(users[0]) != structure.block(kernel[product.result()].def))
    return false;
  if (is_zero(kernel, product.operands[kAccumulatorOperand])) return true;
  const int room = std::max(registers_for_tiles(kernel, context), Pressure(kernel).peak);
  await.operands.push_back(product.operands[kAccumulatorOperand]);
  const bool fits = Pressure(kernel).peak <= room;
  await.operands.pop_back();
  return fits;
}

}  // namespace

void term_checks(Kernel& kernel, Context& context) {
  BufferId zeros;
  const std::vector<OpId> ops = Structure(kernel).ops();
  for (const OpId id : ops) {
    if (!is_async_product(kernel[id]) || term_masks_of(kernel[id]).empty()) continue;
    if (const Structure structure(kernel); can_check_result(kernel, context, structure, kernel[id])) {
      kernel[id].attributes.product.checks_result = true;
      if (!is_zero(kernel, kernel[id].operands[kAccumulatorOperand]))
        set_accumulator_aside(kernel, structure, {id, kAccumulatorOperand}, structure.users(kernel[id].result())[0]);
      continue;
    }
    if (!zeros) zeros = kernel.buffers.add({.name = "zeros", .bytes = kZerosBytes, .alignment = kZerosBytes});
    kernel[id].attributes.buffer = zeros;
  }
}

}  // namespace tkw::passes
