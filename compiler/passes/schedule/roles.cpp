// Gives each effect to a role, and each role the part of the body that its effects depend on.
//
// Requires channels, which are all that roles share. Guarantees that one role fills each channel.
//
//     loop { copy_in; mma }       becomes     roles { loop { copy_in } } { loop { mma } }

#include "compiler/passes/schedule/roles.h"

#include <algorithm>
#include "compiler/analysis/products.h"

#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Each role starts as a copy of the whole body, without the effects of the others. What only those needed is dead.
void partition(Kernel& kernel, int roles, const std::function<bool(int role, const Op&)>& performs) {
  const BlockId whole = std::exchange(kernel.body, kernel.blocks.add({}));
  Builder builder(kernel, kernel.body);
  builder.loc = kernel.loc;
  const OpId all = builder.add(Opcode::Roles, {});
  for (int role = 0; role < roles; ++role) {
    add_role(builder, all, whole, [&](const Op& op) { return performs(role, op); });
  }
  builder.add(Opcode::Yield, {});
  remove_dead_code(kernel);
}

}  // namespace

void add_role(Builder& builder, OpId roles, BlockId whole, const std::function<bool(const Op&)>& performs) {
  keep_effects(
      builder.kernel,
      builder.add_region(roles, {}, [&](std::span<const ValueId>) { return Cloner(builder).clone_body(whole); }),
      performs);
}

void keep_effects(Kernel& kernel, BlockId block, const std::function<bool(const Op&)>& performs) {
  std::erase_if(kernel[block].ops, [&](OpId id) { return has_effect(kernel[id]) && !performs(kernel[id]); });
  for (const OpId id : kernel[block].ops) {
    for (const BlockId region : kernel[id].regions) keep_effects(kernel, region, performs);
  }
}

void roles(Kernel& kernel, Context& context) {
  Team& team = kernel.team;
  if (team.producer_waves > 0) {
    std::map<ChannelId, int> ranks;
    walk(kernel, kernel.body, [&](OpId id) {
      if (fills_slot(kernel, kernel[id])) ranks.emplace(kernel[id].attributes.channel, ranks.size());
    });
    // With a producer each, a full ring holds up no other.
    std::vector<int64_t> options = {1};
    // The issuer of products in tensor memory takes half of their waves.
    const int most = any_op(kernel, in_tensor_memory) ? 1 : team.producer_waves;
    while (2 * options.back() <= std::min<int64_t>(std::ssize(ranks), most)) options.push_back(2 * options.back());
    team.producers = static_cast<int>(context.choices.pick("producers", options, {}, std::vector<int64_t>()));
    partition(kernel, team.producers + 1, [&](int role, const Op& op) {
      if (op.code == Opcode::Warm) return role == 0;
      if (fills_slot(kernel, op)) return role == ranks.at(op.attributes.channel) % team.producers;
      const bool reads_slot = op.code == Opcode::Wait || op.code == Opcode::Release;
      return role == team.producers ||
             (reads_slot && kernel.channels[op.attributes.channel].route == Channel::Route::Outward);
    });
  }
  simplify(kernel, context);
}

}  // namespace tkw::passes
