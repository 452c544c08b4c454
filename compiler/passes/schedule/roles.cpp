// Gives each effect to a role, and each role the part of the body that its effects depend on.
//
// Requires channels, which are all that roles share. Guarantees that one role fills each channel.
//
//     loop { copy_in; mma }       becomes     roles { loop { copy_in } } { loop { mma } }

#include <algorithm>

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
    const BlockId body =
        builder.add_region(all, {}, [&](std::span<const ValueId>) { return Cloner(builder).clone_body(whole); });
    const auto foreign = [&](OpId id) { return has_effect(kernel[id]) && !performs(role, kernel[id]); };
    std::erase_if(kernel[body].ops, foreign);
    walk(kernel, body, [&](OpId id) {
      for (const BlockId region : kernel[id].regions) std::erase_if(kernel[region].ops, foreign);
    });
  }
  builder.add(Opcode::Yield, {});
  remove_dead_code(kernel);
}

}  // namespace

void roles(Kernel& kernel, Context& context) {
  Team& team = kernel.team;
  if (team.producer_waves > 0) {
    std::map<ChannelId, int> ranks;
    walk(kernel, kernel.body, [&](OpId id) {
      if (fills_slot(kernel, kernel[id])) ranks.emplace(kernel[id].attributes.channel, ranks.size());
    });
    // With a producer each, a full ring holds up no other.
    std::vector<int64_t> options = {1};
    while (2 * options.back() <= std::min<int64_t>(std::ssize(ranks), team.producer_waves))
      options.push_back(2 * options.back());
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
