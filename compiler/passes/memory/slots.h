#pragma once

#include "compiler/passes/context.h"

/// What the passes that make channels have in common.
namespace tkw::passes {

/// Of a slot's full and empty mbarrier.
inline constexpr int kBarrierPairBytes = 16;

/// Kept free for those of the channels in tensor memory, which are made after the rings have their depths.
inline constexpr int kTensorBarrierBytes = 256;

/// A channel with one slot, in the buffers of these shared tiles.
ChannelId new_channel(Kernel& kernel, Channel::Route route, std::span<const ValueId> tiles);

void set_depth(Kernel& kernel, ChannelId channel, int depth);

/// Appends an `Acquire` or a `Wait`, and gives the slot's tiles, which are like `models`.
std::vector<ValueId> take_slot(Builder& builder, Opcode code, ChannelId channel, std::span<const ValueId> models);

}  // namespace tkw::passes
