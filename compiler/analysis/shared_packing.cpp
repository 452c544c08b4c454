#include "compiler/analysis/shared_packing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <set>

#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/structure.h"
#include "compiler/support/arithmetic.h"

namespace tkw::analysis {
namespace {

constexpr int kForever = std::numeric_limits<int>::max();

/// The positions of the first and last operations that a buffer's contents matter to.
struct Lifetime {
  OpId first;
  int begin = kForever;
  int end = 0;

  bool meets(const Lifetime& other) const { return begin <= other.end && other.begin <= end; }
};

/// Each copy of a loop fills its buffers afresh, and so has lifetimes of its own.
using Lifetimes = std::map<ValueId, Lifetime>;

bool meet(const Lifetimes& some, const Lifetimes& others) {
  return std::ranges::any_of(some, [&](const auto& one) {
    return std::ranges::any_of(others, [&](const auto& other) { return one.second.meets(other.second); });
  });
}

/// Those that a copy fills or empties, or that a loop or branch hands on, count as one content throughout.
std::set<BufferId> find_continuous(const Kernel& kernel, const Structure& structure) {
  std::set<BufferId> buffers;
  for (const OpId id : structure.ops()) {
    const Op& op = kernel[id];
    for (const ValueId operand : op.operands) {
      if (kernel[operand].home == Home::Shared &&
          (kernel.def(operand).code != Opcode::Buffer || op.code == Opcode::CopyOut))
        buffers.insert(buffer_of(kernel, operand));
    }
  }
  return buffers;
}

std::map<BufferId, Lifetimes> find_lifetimes(const Kernel& kernel) {
  const Structure structure(kernel);
  const std::set<BufferId> continuous = find_continuous(kernel, structure);
  std::map<BufferId, Lifetimes> lifetimes;
  const auto touch = [&](BufferId buffer, ValueId tile, OpId op, bool spans_steps) {
    Lifetime& life = lifetimes[buffer][continuous.contains(buffer) ? ValueId() : tile];
    if (!life.first) life.first = op;
    // Contents that come from outside a loop must survive all of it.
    OpId extent = op;
    for (OpId loop = structure.loop_of(op); loop; loop = structure.loop_of(loop)) {
      if (spans_steps || !structure.contains(loop, life.first)) extent = loop;
    }
    life.begin = std::min(life.begin, structure.position(extent));
    life.end = std::max(life.end, structure.last_position(extent));
  };
  const auto keep_forever = [&](BufferId buffer) {
    lifetimes[buffer][{}].begin = 0, lifetimes[buffer][{}].end = kForever;
  };

  for (const OpId id : structure.ops()) {
    const Op& op = kernel[id];
    for (const ValueId operand : op.operands) {
      if (kernel[operand].home != Home::Shared) continue;
      const BufferId buffer = buffer_of(kernel, operand);
      touch(buffer, operand, id, op.code == Opcode::CopyIn || op.code == Opcode::CopyOut);
      if (op.code == Opcode::CopyOut) lifetimes[buffer][{}].end = kForever;
      const bool written_unseen = op.code == Opcode::SharedStore && op.attributes.channel;
      // No wait shows when a product in tensor memory has read a slot.
      const bool read_unseen = in_tensor_memory(op) && channel_of(kernel, buffer);
      if (written_unseen || read_unseen || kernel.buffers[buffer].bytes <= kSmallBuffer ||
          kernel.team.consumer_groups > 1)
        keep_forever(buffer);
    }
    if (op.code != Opcode::Buffer && op.attributes.buffer) keep_forever(op.attributes.buffer);
    if (op.code != Opcode::Wait) continue;
    const Channel& channel = kernel.channels[op.attributes.channel];
    keep_forever(channel.barriers);
    // A producer or a neighbour fills a slot whenever it is free, regardless of this block's place in the program.
    if (kernel.team.producer_waves > 0 || channel.multicast) std::ranges::for_each(channel.tiles, keep_forever);
    for (const BufferId tile : channel.tiles) touch(tile, {}, id, false);
  }
  if (kernel.team.tensor_address) keep_forever(kernel.team.tensor_address);
  return lifetimes;
}

}  // namespace

int consumer_group_stride(const Kernel& kernel, BufferId id) {
  const auto owns = [&](const Channel& channel) {
    return channel.barriers == id || std::ranges::count(channel.tiles, id) > 0;
  };
  if (kernel.team.consumer_groups == 1 || std::ranges::any_of(kernel.channels, owns)) return 0;
  return static_cast<int>(round_up(kernel.buffers[id].bytes, kernel.buffers[id].alignment));
}

Packing pack_buffers(const Kernel& kernel) {
  const auto bytes_of = [&](BufferId id) {
    return kernel.buffers[id].bytes + (int64_t{consumer_group_stride(kernel, id)} * (kernel.team.consumer_groups - 1));
  };
  const std::map<BufferId, Lifetimes> lifetimes = find_lifetimes(kernel);
  std::multimap<std::pair<int, int>, BufferId, std::greater<>> order;
  for (const auto& [id, life] : lifetimes)
    order.emplace(std::pair(kernel.buffers[id].alignment, kernel.buffers[id].bytes), id);

  Packing packing;
  std::multimap<int64_t, std::pair<BufferId, const Lifetimes*>> placed;
  for (const auto& [key, id] : order) {
    const Buffer& buffer = kernel.buffers[id];
    const Lifetimes& own = lifetimes.at(id);
    int64_t offset = 0;
    for (const auto& [start, other] : placed) {
      if (!meet(own, *other.second)) continue;
      if (offset + bytes_of(id) <= start) break;
      offset = std::max(offset, round_up(start + bytes_of(other.first), buffer.alignment));
    }
    placed.emplace(offset, std::pair(id, &own));
    packing.offsets[id] = static_cast<int>(offset);
    packing.bytes = std::max(packing.bytes, offset + bytes_of(id));
  }
  return packing;
}

}  // namespace tkw::analysis
