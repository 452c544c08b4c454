#include "compiler/passes/finalise/fences.h"

#include <algorithm>
#include <set>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/finalise/pending.h"

namespace tkw::passes {
namespace {

Op fence_op(FencedMemory memory, SourceLoc loc, std::string hazard) {
  return {.code = Opcode::ProxyFence, .attributes = {.text = std::move(hazard), .fenced = memory}, .loc = loc};
}

/// A buffer or a tensor that threads have read since their last fence for its memory.
struct Read {
  BufferId buffer;
  ParamId tensor;

  FencedMemory memory() const { return buffer ? FencedMemory::Shared : FencedMemory::Global; }
  auto operator<=>(const Read&) const = default;
};

class ReadFencer {
 public:
  using Pending = std::set<Read>;

  explicit ReadFencer(Kernel& kernel) : kernel_(kernel) {
    walk(kernel, kernel.body, [&](OpId id) {
      const Op& op = kernel[id];
      if (op.code == Opcode::CopyOut) stored_.insert(op.attributes.param);
      if (op.code != Opcode::CopyIn) return;
      if (is_asynchronous(op)) {
        filled_.insert(buffer_of(kernel, op.operands.back()));
      } else {
        copied_by_threads_.emplace(op.attributes.channel, op.attributes.param);
      }
    });
  }

  std::optional<Op> guard(const Pending& pending, OpId id) const {
    const Op& op = kernel_[id];
    const auto read = std::ranges::find_if(pending, [&](const Read& each) { return hands_to_tma(op, each); });
    if (read == pending.end()) return std::nullopt;
    const std::string name =
        read->buffer ? kernel_.buffers[read->buffer].name : "`" + kernel_[read->tensor].name + "` in global memory";
    return fence_op(read->memory(), op.loc, "threads read " + name + ", which TMA may overwrite");
  }

  void advance(Pending& pending, OpId id) const {
    const Op& op = kernel_[id];
    if (op.code == Opcode::ProxyFence)
      std::erase_if(pending, [&](const Read& read) { return read.memory() == op.attributes.fenced; });
    if (op.code == Opcode::Wait) {
      for (auto [copy, end] = copied_by_threads_.equal_range(op.attributes.channel); copy != end; ++copy)
        pending.insert({.tensor = copy->second});
    }
    // An `Await` names the tiles that its product read, which `wgmma` did in the async proxy.
    if (is_asynchronous(op) || op.code == Opcode::Await) return;
    for (const Effect& effect : effects_of(kernel_, id)) {
      if (!effect.writes) pending.insert({effect.buffer, effect.tensor});
    }
  }

 private:
  /// Whether TMA may overwrite what was read once `op` has run.
  bool hands_to_tma(const Op& op, const Read& read) const {
    if (read.tensor) {
      const auto is_same_memory = [&](ParamId stored) { return may_alias(kernel_, stored, read.tensor); };
      return (op.code == Opcode::Barrier || op.code == Opcode::CopyOut) && std::ranges::any_of(stored_, is_same_memory);
    }
    if (op.code == Opcode::Release) {
      return filled_.contains(read.buffer) &&
             std::ranges::count(kernel_.channels[op.attributes.channel].tiles, read.buffer) > 0;
    }
    const auto takes_over = [&](BufferId ring) {
      return ring != read.buffer && overlap(kernel_.buffers[ring], kernel_.buffers[read.buffer]);
    };
    return op.code == Opcode::Barrier && std::ranges::any_of(filled_, takes_over);
  }

  Kernel& kernel_;
  std::set<BufferId> filled_;  ///< By TMA.
  std::set<ParamId> stored_;   ///< By TMA.
  std::multimap<ChannelId, ParamId> copied_by_threads_;
};

}  // namespace

void fence_writes(Kernel& kernel) {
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
    const bool filled_by_threads =
        op.code == Opcode::Wait && is_copied_by_threads(kernel.channels[op.attributes.channel]);
    std::span<const ValueId> written;
    if (op.code == Opcode::SharedStore) written = std::span(op.operands).subspan(1, 1);
    if (filled_by_threads) written = op.results;
    const auto tile = std::ranges::find_if(written, exposed);
    if (tile == written.end()) return;
    const std::string& name = kernel.buffers[buffer_of(kernel, *tile)].name;
    rewriter.append(kernel.ops.add(
        fence_op(FencedMemory::Shared, op.loc, "threads wrote " + name + " where `wgmma` or TMA accesses memory")));
  });
}

void fence_reads(Kernel& kernel, BlockId body) {
  ReadFencer::Pending pending;
  insert_guards(kernel, body, ReadFencer(kernel), pending);
}

}  // namespace tkw::passes
