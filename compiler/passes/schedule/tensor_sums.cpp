// Starts each sum in tensor memory from zero, and keeps it there through the loops that only add products to it.
//
// Requires awaits. Guarantees that sums only ever pass from tensor memory to threads, and that an `Await` names only
// the tiles that must last until then: a slot is released by the products that read it, as they end.
//
//   %acc = loop %bias { %sum ->              becomes    %token = loop 0 { %sum in tensor ->
//     yield (await (mma %a, %b, %sum))                    yield (mma %a, %b, %sum)
//   }                                                   }
//                                                       %acc = add %bias, (await %token)
#include "compiler/passes/schedule/tensor_sums.h"

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/directives.h"
#include "compiler/analysis/indexing.h"
#include "compiler/analysis/tensor_memory.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/schedule/accumulators.h"

namespace tkw::passes {
namespace {

bool awaits_tensor(const Kernel& kernel, const Op& op) {
  return op.code == Opcode::Await && kernel[op.operands[0]].home == Home::Tensor;
}

/// The operand that the sum behind a token begins with.
Use start_of(const Kernel& kernel, ValueId token) {
  const OpId id = kernel[token].def;
  const Op& op = kernel[id];
  const auto carried = static_cast<int>(std::ranges::find(op.results, token) - op.results.begin());
  const Use earlier{id, op.code == Opcode::Mma ? kAccumulatorOperand : kLoopBounds + carried};
  return kernel[value_of(kernel, earlier)].home == Home::Tensor ? start_of(kernel, value_of(kernel, earlier)) : earlier;
}

/// Threads may have to go through the terms of a product with masks again, and then they read all that it did.
void name_lasting_tiles(Kernel& kernel, const Structure& structure, Op& await) {
  const std::span<const ValueId> masks = term_masks_of(kernel.def(await.operands[0]));
  const auto is_shared = [&](ValueId tile) { return kernel[tile].home == Home::Shared; };
  if (!masks.empty()) return void(std::ranges::copy_if(masks, std::back_inserter(await.operands), is_shared));
  std::erase_if(await.operands, [&](ValueId tile) {
    const auto copies = [&](OpId user) { return kernel[user].code == Opcode::CopyIn; };
    return kernel[tile].home != Home::Tensor &&
           (!is_shared(tile) || std::ranges::any_of(structure.users(tile), copies));
  });
}

bool can_stay(const Kernel& kernel, const Structure& structure, OpId loop, const Carried& sum) {
  const ValueId next = value_of(kernel, sum.sources[1]);
  const Op& await = kernel.def(next);
  if (!awaits_tensor(kernel, await) || structure.parent(kernel[next].def) != loop ||
      structure.users(next).size() != 1 || structure.users(sum.arguments[0]).size() != 1 ||
      !term_masks_of(kernel.def(await.operands[0])).empty())
    return false;
  const auto changes = [&](ValueId named) {
    const auto writes = [&](OpId user) {
      return kernel[user].code == Opcode::SharedStore && structure.contains(loop, user);
    };
    return structure.defined_inside(named, loop) || std::ranges::any_of(structure.users(named), writes);
  };
  return value_of(kernel, start_of(kernel, await.operands[0])) == sum.arguments[0] &&
         std::ranges::none_of(std::span(await.operands).subspan(1), changes);
}

/// Moves the `Await` of a running sum to after its loop.
void keep_in_tensor_memory(Kernel& kernel, const Structure& structure, Indexing& indexing, OpId loop,
                           const Carried& sum) {
  const OpId id = kernel[value_of(kernel, sum.sources[1])].def;
  std::erase(kernel[structure.block(id)].ops, id);
  kernel[sum.sources[1].op].operands[sum.sources[1].operand] = kernel[id].operands[0];
  const ValueId token = kernel[id].operands[0] = value_like(kernel, sum.result, loop);
  kernel[token].home = kernel[sum.arguments[0]].home = Home::Tensor;
  std::ranges::replace(kernel[loop].results, sum.result, token);
  kernel[id].results = {sum.result};
  kernel[sum.result].def = id;
  Builder b(kernel, kernel.body);
  insert_after(b, structure, token, [&] {
    // A loop of no steps leaves its columns as they were.
    const ValueId begin = kernel[loop].operands[0];
    const ValueId end = kernel[loop].operands[1];
    if ((indexing.exact(end) - indexing.exact(begin)).range().min < 1) {
      const ValueId has_steps = b.apply(Opcode::Lt, {begin, end});
      kernel[id].operands.push_back(has_steps);
    }
    b.append(id);
  });
}

}  // namespace

std::optional<Obstacle> tensor_memory_obstacle(const Kernel& kernel) {
  if (const Directive* turns = find_directive(kernel, Directive::Kind::Pingpong);
      turns != nullptr && turns->word == "tiles")
    return Obstacle{"`pingpong tiles` is for sums in registers",
                    "leave it out: two sums in tensor memory take turns anyway"};
  // Looking for a NaN in the result would send a row's neighbours down the slow path with it.
  if (!invariant_dims(kernel).empty() && any_op(kernel, [](const Op& op) { return !term_masks_of(op).empty(); }))
    return Obstacle{"an invariant kernel leaves terms out of a product"};
  return std::nullopt;
}

void tensor_sums(Kernel& kernel, Context& context) {
  if (!uses_tensor_memory(kernel)) return;
  if (const std::optional<Obstacle> obstacle = tensor_memory_obstacle(kernel))
    refuse(*find_directive(kernel, Directive::Kind::Instruction), obstacle->cause, obstacle->remedy);
  remove_dead_code(kernel);
  const Structure before(kernel);
  for (const OpId id : before.ops()) {
    if (awaits_tensor(kernel, kernel[id])) name_lasting_tiles(kernel, before, kernel[id]);
  }
  // An inner loop comes later than its outer one.
  for (auto loop = before.ops().rbegin(); loop != before.ops().rend(); ++loop) {
    if (kernel[*loop].code != Opcode::Loop) continue;
    for (const Carried& sum : carried_by(kernel, *loop)) {
      if (!awaits_tensor(kernel, kernel.def(value_of(kernel, sum.sources[1])))) continue;
      const Structure structure(kernel);
      Indexing indexing(kernel, context.known);
      if (can_stay(kernel, structure, *loop, sum)) keep_in_tensor_memory(kernel, structure, indexing, *loop, sum);
    }
  }
  for (const OpId id : before.ops()) {
    if (!awaits_tensor(kernel, kernel[id]) || kernel[id].results.empty()) continue;
    const Use start = start_of(kernel, kernel[id].operands[0]);
    if (!is_zero(kernel, value_of(kernel, start))) set_accumulator_aside(kernel, Structure(kernel), start, id);
  }
}

}  // namespace tkw::passes
