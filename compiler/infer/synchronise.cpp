#include <algorithm>
#include <map>
#include <set>

#include "compiler/infer/effects.h"
#include "compiler/infer/passes.h"
#include "compiler/infer/products.h"
#include "compiler/infer/shared_tiles.h"
#include "compiler/ir/rewriter.h"

namespace tkw::infer {
namespace {

/// Carries forward the effects that no barrier has ordered yet, and puts a barrier before any that conflicts with one.
class BarrierPlacer {
 public:
  explicit BarrierPlacer(Kernel& kernel) : kernel_(kernel) {}

  void run(BlockId body) {
    Pending pending{.unstarted = kernel_.team.blocks > 1};
    visit(body, pending);
  }

 private:
  struct Pending {
    std::set<Effect> effects;
    bool unstarted = false;

    /// Returns whether that added anything.
    bool merge(const Pending& other) {
      const Pending before = *this;
      effects.insert(other.effects.begin(), other.effects.end());
      unstarted = unstarted || other.unstarted;
      return !(*this == before);
    }
    bool operator==(const Pending&) const = default;
  };

  /// The first conflict of an operation with what is pending, in words; or nothing.
  std::string find_hazard(const Pending& pending, OpId id) const {
    for (const Effect& later : effects_of(kernel_, id)) {
      for (const Effect& earlier : pending.effects) {
        if (conflict(kernel_, earlier, later)) return describe_hazard(kernel_, earlier, later);
      }
    }
    return {};
  }

  void visit(BlockId block, Pending& pending) {
    std::vector<OpId>& ops = kernel_[block].ops;
    for (size_t i = 0; i < ops.size(); ++i) {
      const OpId id = ops[i];
      // What conflicts with a loop's body is settled once before it, and not at every step.
      std::string hazard = find_hazard(pending, id);
      if (is_loop(kernel_[id].code)) {
        walk(kernel_, id, [&](OpId inner) {
          if (hazard.empty()) hazard = find_hazard(pending, inner);
        });
      }
      const bool waits = !hazard.empty();
      const bool meets = pending.unstarted && holds_any(kernel_, id, stores_remotely);
      if (waits || meets) {
        const Reach reach = !waits ? Reach::Meeting : kernel_.team.blocks > 1 ? Reach::Cluster : Reach::Block;
        if (!waits) hazard = "a block must be running before another writes its shared memory";
        const OpId barrier = kernel_.ops.add(barrier_op(reach, kernel_[id].loc, std::move(hazard)));
        ops.insert(ops.begin() + static_cast<std::ptrdiff_t>(i++), barrier);
        pending.unstarted = false;
      }
      if (kernel_[id].code == Opcode::Barrier) pending.unstarted = false;
      if (waits || (kernel_[id].code == Opcode::Barrier && reach_of(kernel_[id]) != Reach::Meeting))
        pending.effects.clear();
      for (const Effect& effect : effects_of(kernel_, id)) pending.effects.insert(effect);
      visit_regions(kernel_[id], pending);
    }
  }

  void visit_regions(const Op& op, Pending& pending) {
    if (op.code == Opcode::If) {
      Pending otherwise = pending;
      visit(op.regions[0], pending);
      visit(op.regions[1], otherwise);
      pending.merge(otherwise);
    }
    for (bool grew = is_loop(op.code); grew;) {
      Pending step = pending;
      grew = false;
      for (const BlockId region : op.regions) {
        visit(region, step);
        grew = pending.merge(step) || grew;
      }
    }
  }

  Kernel& kernel_;
};

/// Puts a proxy fence after whatever lets threads' writes reach memory that is also accessed asynchronously.
void place_fences(Kernel& kernel) {
  std::set<BufferId> asynchronous;
  walk(kernel, kernel.body, [&](OpId id) {
    for (const Effect& effect : effects_of(kernel, id)) {
      if (effect.buffer && is_asynchronous(kernel[id])) asynchronous.insert(effect.buffer);
    }
  });
  const auto exposed = [&](ValueId tile) {
    const Buffer& buffer = kernel.buffers[buffer_of(kernel, tile)];
    return std::ranges::any_of(asynchronous, [&](BufferId other) { return overlap(buffer, kernel.buffers[other]); });
  };
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    const Op& op = kernel[id];
    rewriter.keep(id);
    const bool filled_by_threads = op.code == Opcode::Wait && kernel.channels[op.attributes.channel].tma_bytes == 0;
    std::span<const ValueId> written;
    if (op.code == Opcode::SharedStore) written = std::span(op.operands).subspan(1, 1);
    if (filled_by_threads) written = op.results;
    const auto tile = std::ranges::find_if(written, exposed);
    if (tile == written.end()) return;
    const std::string& name = kernel.buffers[buffer_of(kernel, *tile)].name;
    rewriter.add(Opcode::ProxyFence, {}, {},
                 {.text = "threads wrote " + name + " where `wgmma` or TMA accesses memory"});
  });
}

/// For each token, the fewest products that can have been issued since its own.
using Ages = std::map<ValueId, int64_t>;

void count_waits(Kernel& kernel, BlockId block, Ages& ages) {
  for (const OpId id : kernel[block].ops) {
    Op& op = kernel[id];
    if (is_group_product(op)) {
      for (auto& [token, age] : ages) ++age;
      ages[op.result()] = 0;
    }
    if (op.code == Opcode::Await) op.attributes.number = ages.contains(op.operands[0]) ? ages[op.operands[0]] : 0;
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
  place_fences(kernel);
  // A producer only fills channels, which are synchronised already.
  BlockId body = kernel.body;
  for (const OpId id : kernel[kernel.body].ops) {
    if (kernel[id].code == Opcode::Roles) body = kernel[id].regions[1];
  }
  BarrierPlacer(kernel).run(body);
  Ages ages;
  count_waits(kernel, body, ages);

  std::vector<OpId>& ops = kernel[body].ops;
  const auto copies_out = [&](OpId id) {
    return holds_any(kernel, id, [](const Op& op) { return op.code == Opcode::CopyOut; });
  };
  if (std::ranges::any_of(ops, copies_out))
    ops.insert(ops.end() - 1, kernel.ops.add({.code = Opcode::DrainStores, .loc = kernel.loc}));
}

}  // namespace tkw::infer
