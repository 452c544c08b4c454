// Gives the products in tensor memory to a role of their own.
//
// Requires their channels, and a producer, whose waves it shares. Guarantees no deadlock: both roles keep the order
// that the consumers had, for which the channels are deep enough. The issuer runs as far ahead of it as they allow.
//
//   roles { … } { acquire; loop { wait; mma; release }; commit; wait; await; release; copy_out }
//   becomes    roles { … } { acquire; loop { wait; mma; release }; commit } { wait; await; release; copy_out }
#include <algorithm>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/analysis/tensor_memory.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/memory/slots.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/schedule/roles.h"

namespace tkw::passes {
namespace {

using Route = Channel::Route;

/// Tells the issuer each time that threads have stored an operand in shared memory.
void signal_stores(Kernel& kernel) {
  std::set<BufferId> operands;
  walk(kernel, kernel.body, [&](OpId id) {
    for (const ValueId operand : kernel[id].operands) {
      if (in_tensor_memory(kernel[id]) && kernel[operand].home == Home::Shared)
        operands.insert(buffer_of(kernel, operand));
    }
  });
  ChannelId signal;
  Rewriter b(kernel);
  b.run([&](OpId id) {
    b.keep(id);
    if (kernel[id].code != Opcode::SharedStore || !operands.contains(buffer_of(kernel, kernel[id].operands[1]))) return;
    if (!signal) {
      signal = new_channel(kernel, Route::ToProducts, {});
      kernel.channels[signal].read_by_products = kernel.channels[signal].only_by_products = true;
      set_depth(kernel, signal, 2);
    }
    for (const Opcode code : {Opcode::Acquire, Opcode::Commit, Opcode::Wait, Opcode::Release})
      b.add(code, {}, {}, {.channel = signal});
  });
}

/// Whether the issuer, or else the consumers, perform an effect. Both may read one channel.
bool performs(const Kernel& kernel, const Op& op, bool as_issuer) {
  if (!op.attributes.channel) return !as_issuer;
  const Channel& channel = kernel.channels[op.attributes.channel];
  if (op.code != Opcode::Wait && op.code != Opcode::Release) return as_issuer == (channel.route == Route::FromProducts);
  return as_issuer ? channel.read_by_products || channel.route == Route::Outward : !channel.only_by_products;
}

/// Whether one wave can do it at any time, and get what the consumers would.
bool needs_no_consumer(const Kernel& kernel, const Structure& structure, const Op& op) {
  const auto is_at_hand = [&](ValueId operand) {
    return kernel[operand].home != Home::Registers && structure.position(kernel[operand].def) >= 0;
  };
  if (!std::ranges::all_of(op.operands, is_at_hand)) return false;
  switch (op.code) {
    case Opcode::Load: return is_constant(kernel, op.attributes.param);
    case Opcode::SharedLoad: {
      const ChannelId list = kernel.def(op.operands[0]).attributes.channel;
      return list && kernel.channels[list].route == Route::Outward;
    }
    case Opcode::Ptx: return false;
    case Opcode::Buffer:
    case Opcode::WaveReduce:
    case Opcode::Yield: return true;
    default: return is_leaf(op.code) || is_elementwise(op.code) || is_control(op.code) || op.attributes.channel;
  }
}

}  // namespace

void issuer(Kernel& kernel, Context& context) {
  if (kernel.team.tensor_columns == 0 || kernel.team.producer_waves == 0) return;
  Kernel split = kernel;
  signal_stores(split);
  const OpId roles = *std::ranges::find(split[split.body].ops, Opcode::Roles, [&](OpId id) { return split[id].code; });
  const BlockId consumers = split[roles].regions.back();
  Builder builder(split, split.body);
  add_role(builder, roles, consumers, [&](const Op& op) { return performs(split, op, true); });
  const BlockId own = std::exchange(split[roles].regions.back(), consumers);
  split[roles].regions.rbegin()[1] = own;
  keep_effects(split, consumers, [&](const Op& op) { return performs(split, op, false); });
  remove_dead_code(split);
  const Structure structure(split);
  OpId obstacle;
  walk(split, own, [&](OpId id) {
    if (!obstacle && !needs_no_consumer(split, structure, split[id])) obstacle = id;
  });
  if (obstacle) {
    return context.remark(split[obstacle].loc, "the waves that compute issue the products too",
                          {"how many there are depends on what the kernel computes or writes"});
  }
  if (context.choices.pick("issuer", {1, 0}, {}, std::vector<int64_t>()) == 0) return;
  split.team.has_issuer = true;
  ++split.team.producers;
  kernel = std::move(split);
}

}  // namespace tkw::passes
