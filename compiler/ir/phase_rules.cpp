#include "compiler/ir/phase_rules.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "compiler/ir/spelling.h"
#include "compiler/ir/structure.h"
#include "compiler/target/target.h"

namespace tkw::ir {
namespace {

[[noreturn]] void breach(const Op& op, std::string_view rule) {
  throw Violation{op.loc, fmt::format("`{}` {}", name_of(op.code), rule)};
}

void check_placement(const Kernel& kernel, const Op& op, const Value& value) {
  if (value.home != Home::Registers && value.home != Home::InFlight) return;
  const Layout& layout = value.layout;
  if (layout.size(Axis::Lane) != kLanes || layout.size(Axis::Wave) != kernel.team.waves)
    breach(op, fmt::format("gives a tile that is not spread over {} waves of {} lanes", kernel.team.waves, kLanes));
  PerDim sizes;
  for (const DimId dim : value.type.dims) sizes[dim] = kernel[dim].padded;
  if (!covers(layout, sizes)) breach(op, "gives a tile whose layout does not hold each of its elements once");
}

void check_op(const Kernel& kernel, const Op& op) {
  const Phase phase = kernel.progress.phase;
  const Lifetime lifetime = operation_of(op.code).lifetime;
  if (phase < lifetime.first || phase > lifetime.last)
    breach(op, fmt::format("has no place in a kernel that is {}", word_of(kPhaseWords, phase)));
  if (phase >= Phase::LaidOut) {
    for (const ValueId result : op.results) check_placement(kernel, op, kernel[result]);
  }
  if (phase >= Phase::Allocated && op.attributes.buffer && kernel.buffers[op.attributes.buffer].offset < 0)
    breach(op, "uses a buffer that has no offset");
}

bool is_filled_by_stores(const Kernel& kernel, ChannelId channel) {
  return any_op(kernel,
                [&](const Op& op) { return op.code == Opcode::SharedStore && op.attributes.channel == channel; });
}

/// How many slots of each channel a role has taken and not yet given up: those that it fills, and those that it reads.
using Held = std::map<std::pair<ChannelId, Opcode>, int>;

/// What is held after `block`. Each step of a loop must end as it began, and the two sides of a branch alike.
Held follow_slots(const Kernel& kernel, BlockId block, Held held) {
  for (const OpId id : kernel[block].ops) {
    const Op& op = kernel[id];
    const ChannelId channel = op.attributes.channel;
    // What the cluster's threads store into is filled once, and never given up.
    if (op.code == Opcode::Wait && kernel.team.blocks > 1 && is_filled_by_stores(kernel, channel)) continue;
    if (op.code == Opcode::Acquire || op.code == Opcode::Wait) ++held[{channel, op.code}];
    if (op.code == Opcode::Commit || op.code == Opcode::Release) {
      const std::pair key(channel, op.code == Opcode::Commit ? Opcode::Acquire : Opcode::Wait);
      if (!held.contains(key)) breach(op, "gives up a slot that is not held");
      if (--held[key] == 0) held.erase(key);
    }
    std::set<Held> ends;
    for (const BlockId region : op.regions) ends.insert(follow_slots(kernel, region, held));
    if (op.code != Opcode::If) ends.insert(held);
    if (ends.size() > 1) breach(op, "takes a slot of a channel and does not give it up, or the reverse");
    held = *ends.begin();
  }
  return held;
}

}  // namespace

std::optional<Violation> find_phase_violation(const Kernel& kernel) {
  try {
    walk(kernel, kernel.body, [&](OpId id) { check_op(kernel, kernel[id]); });
    if (follow_slots(kernel, kernel.body, {}).empty()) return std::nullopt;
    return Violation{kernel.loc, "the kernel ends while it holds a slot of a channel"};
  } catch (Violation& violation) {
    return std::move(violation);
  }
}

}  // namespace tkw::ir
