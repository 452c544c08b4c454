#include <algorithm>

#include "compiler/lower/emitter.h"

namespace tkw::lower {
namespace {

/// A producer works out its first addresses while it waits. LLVM would move a load above the wait, but not TMA.
OpId follower_in_producer(const Kernel& kernel, BlockId block) {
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
      kernel.team.persistent && op.code == Opcode::Loop && op.attributes.dims.empty() && encloses_loop(kernel, *first);
  return walks_grid && std::none_of(first + 1, ops.end(), copies) ? follower_in_producer(kernel, op.regions[0])
                                                                  : *first;
}

}  // namespace

std::set<OpId> find_followers(const Kernel& kernel) {
  const OpId first = kernel[kernel.body].ops.front();
  if (kernel[first].code != Opcode::Roles) return {first};
  return {follower_in_producer(kernel, kernel[first].regions[0]), kernel[kernel[first].regions[1]].ops.front()};
}

/// All up to here ran beside the stream's previous kernel. The next may now get as far beside this one.
void follow_earlier_kernels(Emitter& e) {
  e.code.ptx("griddepcontrol.wait;", {});
  e.code.ptx("griddepcontrol.launch_dependents;", {});
  e.code.keep_order();  // Or loads of read-only tensors could move above the wait.
}

}  // namespace tkw::lower
