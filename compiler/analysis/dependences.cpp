#include "compiler/analysis/dependences.h"

#include <algorithm>
#include <tuple>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/aliasing.h"

namespace tkw::analysis {
namespace {

using Kind = Dependence::Kind;

/// What operations contend for: a buffer, a tensor, or a role's place in a ring for one operation of the protocol.
using Resource = std::tuple<Kind, int, Opcode>;
/// Every access reads this, so that one write of it keeps them all in order.
constexpr Resource all_of(Kind kind) { return {kind, -1, {}}; }

/// An early read would give the same at the start of the workgroup, so it waits for no write.
enum class Mode : uint8_t { EarlyRead, Read, Write };

/// What `outer` uses. A copy has read its tensor only once its slot has been waited for.
std::map<Resource, Mode> resources_of(const Kernel& kernel, const Structure& structure, OpId outer,
                                      const std::multimap<ChannelId, ParamId>& copied) {
  std::map<Resource, Mode> used;
  const auto use = [&](const Resource& resource, Mode mode) { used[resource] = std::max(used[resource], mode); };
  const auto use_tensor = [&](ParamId tensor, Mode mode) {
    for (const ParamId other : kernel.params.ids()) {
      if (!may_alias(kernel, tensor, other)) continue;
      use({Kind::Global, other.index, {}}, mode);
      use(all_of(Kind::Global), std::min(mode, Mode::Read));
    }
  };
  walk(kernel, outer, [&](OpId id) {
    const Op& op = kernel[id];
    const ChannelId channel = op.attributes.channel;
    if (channel) use({Kind::Slot, channel.index, op.code}, Mode::Write);
    const bool is_barrier = has_effects(op.code, kSynchronises) && !channel && op.code != Opcode::Await;
    if (is_barrier) use(all_of(Kind::Shared), Mode::Write);
    if (is_barrier || is_ordering(op) || has_effects(op.code, kObservable)) use(all_of(Kind::Global), Mode::Write);
    for (const Effect& effect : effects_of(kernel, id)) {
      if (!effect.buffer || channel_of(kernel, effect.buffer)) continue;
      use(all_of(Kind::Shared), Mode::Read);
      use({Kind::Shared, effect.buffer.index, {}}, effect.writes ? Mode::Write : Mode::Read);
    }
    if (writes_global(op.code)) {
      use_tensor(op.attributes.param, Mode::Write);
    } else if (is_access(op.code)) {
      const bool is_early = op.code == Opcode::CopyIn || is_stable(kernel, structure, id);
      use_tensor(op.attributes.param, is_early ? Mode::EarlyRead : Mode::Read);
    } else if (op.code == Opcode::Wait) {
      for (auto [copy, end] = copied.equal_range(channel); copy != end; ++copy)
        use_tensor(copy->second, Mode::EarlyRead);
    }
  });
  return used;
}

}  // namespace

DependenceGraph::DependenceGraph(const Kernel& kernel, const Structure& structure, BlockId block)
    : kernel_(kernel), structure_(structure), ops_(kernel[block].ops) {
  for (const OpId id : ops_) nodes_[id];
  const OpId owner = structure.parent(ops_.back());
  const OpId loop = owner && kernel[owner].code == Opcode::Loop ? owner : OpId();
  add_values(loop);
  add_slots(loop);
  add_conflicts(loop);
}

void DependenceGraph::add(const Dependence& dependence) {
  if (!nodes_.contains(dependence.from) || (dependence.from == dependence.to && dependence.steps == 0)) return;
  nodes_[dependence.from].out_of.push_back(dependence);
  nodes_[dependence.to].into.push_back(dependence);
}

void DependenceGraph::add_values(OpId loop) {
  std::map<ValueId, ValueId> yielded;
  for (const Carried& carried : loop ? carried_by(kernel_, loop) : std::vector<Carried>())
    yielded[carried.arguments[0]] = value_of(kernel_, carried.sources[1]);
  for (const OpId id : ops_) {
    for (ValueId input : inputs_of(kernel_, structure_, id)) {
      int steps = 0;
      for (; yielded.contains(input) && steps <= std::ssize(yielded); ++steps) input = yielded[input];
      add({kernel_[input].def, id, Kind::Value, steps});
    }
  }
}

void DependenceGraph::add_slots(OpId loop) {
  struct Ring {
    std::vector<OpId> protocol;
    std::vector<OpId> readers;   ///< Since the last release.
    std::vector<OpId> releases;  ///< These two only if a producer fills it.
    std::vector<OpId> waits;
    int taken = 0;  ///< The slots that a step takes, or 2 for more than one.
  };
  std::map<ChannelId, Ring> rings;
  for (const OpId outer : ops_) {
    walk(kernel_, outer, [&](OpId id) {
      const Op& op = kernel_[id];
      for (const ValueId operand : op.operands) {
        if (kernel_[operand].home != Home::Shared || op.code == Opcode::Yield || op.attributes.channel) continue;
        if (const ChannelId channel = channel_of(kernel_, buffer_of(kernel_, operand)))
          rings[channel].readers.push_back(outer);
      }
      if (!op.attributes.channel) return;
      Ring& ring = rings[op.attributes.channel];
      if (!ring.protocol.empty()) add({ring.protocol.back(), outer, Kind::Slot});
      ring.protocol.push_back(outer);
      if (op.code == Opcode::Wait) ring.taken += id == outer ? 1 : 2;
      const bool is_produced =
          kernel_.team.producer_waves > 0 && kernel_.channels[op.attributes.channel].route == Channel::Route::Inward;
      if (op.code == Opcode::Wait && is_produced) ring.waits.push_back(outer);
      if (op.code != Opcode::Release) return;
      if (is_produced) ring.releases.push_back(outer);
      for (const OpId reader : std::exchange(ring.readers, {})) add({reader, outer, Kind::Slot});
    });
  }
  for (const auto& [channel, ring] : rings) {
    // A slot comes round again after as many steps as the ring has slots, if each step takes one.
    const int lap = ring.taken == 1 ? kernel_.channels[channel].depth : 1;
    if (loop && !ring.protocol.empty()) add({ring.protocol.back(), ring.protocol.front(), Kind::Slot, lap});
    // A producer fills all its rings in program order, so one that stays full holds up the others too. The protocol
    // orders a ring's waits, so an edge to the first of them stands for the rest.
    const auto position = [&](OpId id) { return structure_.position(id); };
    for (const OpId release : ring.releases) {
      for (const auto& [number, other] : rings) {
        const auto next = ring.taken == 1 ? other.waits.end()
                                          : std::ranges::upper_bound(other.waits, position(release), {}, position);
        if (next != other.waits.end()) add({release, *next, Kind::Slot});
        if (loop && next != other.waits.begin()) add({release, other.waits.front(), Kind::Slot, lap});
      }
    }
  }
}

/// A loop's body is gone through twice, which finds what one step leaves for the next.
void DependenceGraph::add_conflicts(OpId loop) {
  struct Use {
    OpId op;
    int step = 0;
  };
  struct History {
    Use write;
    std::vector<Use> reads;  ///< Since that.
  };
  std::multimap<ChannelId, ParamId> copied;
  for (const OpId id : structure_.copies_in())
    copied.emplace(kernel_[id].attributes.channel, kernel_[id].attributes.param);
  std::map<OpId, std::map<Resource, Mode>> resources;
  for (const OpId id : ops_) resources[id] = resources_of(kernel_, structure_, id, copied);
  std::map<Resource, History> histories;
  for (int step = 0; step < (loop ? 2 : 1); ++step) {
    for (const OpId id : ops_) {
      for (const auto& [resource, mode] : resources[id]) {
        History& history = histories[resource];
        const Kind kind = std::get<Kind>(resource);
        const auto follow = [&](const Use& earlier) {
          if (earlier.op && earlier.step == 0) add({earlier.op, id, kind, step});
        };
        if (mode != Mode::EarlyRead) follow(history.write);
        if (mode == Mode::Write) {
          std::ranges::for_each(std::exchange(history.reads, {}), follow);
          history.write = {id, step};
        } else {
          history.reads.push_back({id, step});
        }
      }
    }
  }
}

std::set<OpId> DependenceGraph::reach(std::span<const OpId> ops, const Filter& follow,
                                      std::vector<Dependence> Node::* edges) const {
  std::set<OpId> reached(ops.begin(), ops.end());
  for (std::vector<OpId> pending(ops.begin(), ops.end()); !pending.empty();) {
    const OpId id = pending.back();
    pending.pop_back();
    for (const Dependence& dependence : nodes_.at(id).*edges) {
      const OpId other = dependence.from == id ? dependence.to : dependence.from;
      if (follow(dependence) && reached.insert(other).second) pending.push_back(other);
    }
  }
  return reached;
}

std::set<OpId> DependenceGraph::with_dependents(std::span<const OpId> ops, const Filter& follow) const {
  return reach(ops, follow, &Node::out_of);
}

std::set<OpId> DependenceGraph::with_prerequisites(std::span<const OpId> ops, const Filter& follow) const {
  return reach(ops, follow, &Node::into);
}

size_t move_first(std::span<OpId> ops, const std::function<bool(OpId)>& wanted) {
  std::vector<OpId> others;
  size_t count = 0;
  for (const OpId id : ops) (wanted(id) ? ops[count++] : others.emplace_back()) = id;
  std::ranges::copy(others, ops.subspan(count).begin());
  return count;
}

}  // namespace tkw::analysis
