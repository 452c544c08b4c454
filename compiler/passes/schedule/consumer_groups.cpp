// Hands the workgroups of a persistent block to two sets of waves in turn, for `pingpong tiles`.
//
// Requires a producer. Guarantees that each set passes over the other's slots.
//
//     loop { wait; mma; release }
//     becomes     loop { if %mine { take_turn; wait; mma; release; pass_turn } { skip } }

#include <algorithm>

#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/distribute/team.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

bool waits(const Op& op) { return op.code == Opcode::Wait; }

/// Leaves of `block` only what counts the slots that it takes. That needs any list of steps that the other group hands
/// out, and there it is the filling that this one passes over.
void only_skip(Kernel& kernel, BlockId block) {
  const auto is_list = [&](const Op& op) {
    return op.attributes.channel && kernel.channels[op.attributes.channel].route == Channel::Route::Outward;
  };
  std::erase_if(kernel[block].ops, [&](OpId id) {
    const Op& op = kernel[id];
    return has_effect(op) && (is_list(op) ? op.code == Opcode::Acquire : !waits(op));
  });
  for (const OpId id : kernel[block].ops) {
    Op& op = kernel[id];
    for (const BlockId region : op.regions) only_skip(kernel, region);
    if (op.code != (is_list(op) ? Opcode::Commit : Opcode::Wait)) continue;
    op.code = Opcode::Skip;
    op.results.clear();
  }
}

/// A consumer group holds the turn until it has waited for its last slot, so that slots are waited for in the order of
/// the ring.
void take_turns(Kernel& kernel, BlockId block) {
  std::vector<OpId>& ops = kernel[block].ops;
  const auto last = std::find_if(ops.rbegin(), ops.rend(), [&](OpId id) { return holds_any(kernel, id, waits); });
  ops.insert(last.base(), kernel.ops.add({.code = Opcode::PassTurn, .loc = kernel.loc}));
  ops.insert(ops.begin(), kernel.ops.add({.code = Opcode::TakeTurn, .loc = kernel.loc}));
}

}  // namespace

void consumer_groups(Kernel& kernel, Context& context) {
  if (kernel.team.consumer_groups == 1) return;
  const OpId loop = workgroup_loop(kernel);
  if (!loop) {
    refuse(*find_directive(kernel, Directive::Kind::Pingpong), "wave groups cannot each take tiles of their own",
           "that needs a producer and a persistent grid, and no ragged dimension split across workgroups");
  }
  const BlockId workgroup = kernel.blocks.add({});
  Builder b(kernel, kernel[loop].regions[0]);
  b.loc = kernel.loc;
  kernel[workgroup].ops = std::exchange(kernel[b.block].ops, {});
  const auto copy = [&](void (*adapt)(Kernel&, BlockId)) {
    return [&, adapt](std::span<const ValueId>) {
      Cloner(b).clone_body(workgroup);
      adapt(kernel, b.block);
      return std::vector<ValueId>();
    };
  };
  const ValueId number = b.convert(counter_of(kernel, kernel[loop]), Element::U32);
  const ValueId round = b.apply(Opcode::Div, {number, b.convert(kernel[loop].operands[2], Element::U32)});
  const ValueId taker = b.apply(Opcode::Mod, {round, b.constant(Element::U32, int64_t{kernel.team.consumer_groups})});
  const ValueId consumer_group = b.value(Opcode::Special, {}, {Element::U32}, {.special = Special::ConsumerGroup});
  b.branch(b.apply(Opcode::Eq, {taker, consumer_group}), copy(take_turns), copy(only_skip));
  b.add(Opcode::Yield, {});
  remove_dead_code(kernel);
  simplify(kernel, context);
}

}  // namespace tkw::passes
