// Derives every barrier, fence and wait count from the effects of operations.
//
// Requires the offsets of buffers. Guarantees that no two threads race, outside the fixed protocols of channels and
// copies out.
//
//     shared_store %x, %tile      becomes     shared_store %x, %tile
//     %y = shared_load %tile                  barrier
//                                             %y = shared_load %tile

#include <algorithm>
#include <map>
#include <set>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/products.h"
#include "compiler/passes/finalise/fences.h"
#include "compiler/passes/finalise/pending.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Asks for a barrier before any effect that conflicts with one that no barrier has ordered yet.
class BarrierPlacer {
 public:
  using Pending = std::set<Effect>;

  /// Stands for the start of the cluster's other blocks, which must come before a store to their shared memory.
  static constexpr Effect kStart = {};

  explicit BarrierPlacer(const Kernel& kernel) : kernel_(kernel) {}

  std::optional<Op> guard(const Pending& pending, OpId id) const {
    const SourceLoc loc = kernel_[id].loc;
    const Reach reach = kernel_.team.blocks > 1 ? Reach::Cluster : Reach::Block;
    for (const Effect& later : effects_of(kernel_, id)) {
      for (const Effect& earlier : pending) {
        if (earlier != kStart && conflict(kernel_, earlier, later))
          return barrier_op(reach, loc, describe_hazard(kernel_, earlier, later));
      }
    }
    const auto stores_remotely = [](const Op& op) { return op.attributes.remote; };
    if (!pending.contains(kStart) || !holds_any(kernel_, id, stores_remotely)) return std::nullopt;
    return barrier_op(Reach::Meeting, loc, "a block must be running before another writes its shared memory");
  }

  void advance(Pending& pending, OpId id) const {
    if (kernel_[id].code == Opcode::Barrier) {
      pending.erase(kStart);
      if (kernel_[id].attributes.reach != Reach::Meeting) pending.clear();
    }
    for (const Effect& effect : effects_of(kernel_, id)) pending.insert(effect);
  }

 private:
  const Kernel& kernel_;
};

/// For each token, the fewest products that can have been issued since its own.
using Ages = std::map<ValueId, int64_t>;

void count_waits(Kernel& kernel, BlockId block, Ages& ages) {
  for (const OpId id : kernel[block].ops) {
    Op& op = kernel[id];
    if (is_async_product(op)) {
      for (auto& [token, age] : ages) ++age;
      ages[op.result()] = 0;
    }
    if (op.code == Opcode::Await) op.attributes.in_flight = ages.contains(op.operands[0]) ? ages[op.operands[0]] : 0;
    // A token that crosses a region's edge counts as the newest. Awaiting it too eagerly is always safe.
    for (const BlockId region : op.regions) {
      Ages inside = ages;
      for (const ValueId argument : kernel[region].arguments) inside[argument] = 0;
      count_waits(kernel, region, inside);
    }
  }
}

}  // namespace

void synchronise(Kernel& kernel, Context& /*context*/) {
  fence_writes(kernel);
  // A producer only fills channels, which are synchronised already.
  BlockId body = kernel.body;
  for (const OpId id : kernel[kernel.body].ops) {
    if (kernel[id].code == Opcode::Roles) body = kernel[id].regions.back();
  }
  BarrierPlacer::Pending pending;
  if (kernel.team.blocks > 1) pending.insert(BarrierPlacer::kStart);
  insert_guards(kernel, body, BarrierPlacer(kernel), pending);
  fence_reads(kernel, body);
  Ages ages;
  count_waits(kernel, body, ages);

  std::vector<OpId>& ops = kernel[body].ops;
  if (any_op(kernel, is(Opcode::CopyOut)))
    ops.insert(ops.end() - 1, kernel.ops.add({.code = Opcode::DrainStores, .loc = kernel.loc}));
}

}  // namespace tkw::passes
