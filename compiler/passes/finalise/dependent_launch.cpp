// Lets a kernel start while the stream's previous one ends.
//
// Requires the final order. Guarantees that each role waits for that kernel before its first access to global memory.
//
//     roles { …; copy_in } { … }      becomes     roles { …; follow; copy_in } { follow; … }

#include <algorithm>

#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// A producer works out its first addresses while it waits. LLVM would move a load above the wait, but not TMA.
OpId first_to_wait(const Kernel& kernel, BlockId block) {
  const std::vector<OpId>& ops = kernel[block].ops;
  const auto by_threads = [](const Op& op) {
    return is_access(op.code) && op.attributes.transfer.method != Transfer::Method::Tma;
  };
  if (std::ranges::any_of(ops, [&](OpId id) { return holds_any(kernel, id, by_threads); })) return ops.front();
  const auto copies = [&](OpId id) { return holds_any(kernel, id, [](const Op& op) { return is_access(op.code); }); };
  const auto first = std::ranges::find_if(ops, copies);
  if (first == ops.end()) return ops.front();
  // Waiting again for each workgroup of a persistent grid costs nothing.
  const Op& op = kernel[*first];
  const bool walks_grid =
      kernel.team.persistent && op.code == Opcode::Loop && !is_step_loop(op) && encloses_loop(kernel, *first);
  return walks_grid && std::none_of(first + 1, ops.end(), copies) ? first_to_wait(kernel, op.regions[0]) : *first;
}

}  // namespace

void dependent_launch(Kernel& kernel, Context& context) {
  if (!context.target.overlaps_launches) return;
  const Structure structure(kernel);
  Builder builder(kernel, kernel.body);
  builder.loc = kernel.loc;
  const auto wait_before = [&](OpId id) {
    insert_before(builder, structure, id, [&] { builder.add(Opcode::Follow, {}); });
  };
  const OpId first = kernel[kernel.body].ops.front();
  if (kernel[first].code != Opcode::Roles) return wait_before(first);
  for (const BlockId role : kernel[first].regions)
    wait_before(role == kernel[first].regions.back() ? kernel[role].ops.front() : first_to_wait(kernel, role));
}

}  // namespace tkw::passes
