#include "compiler/passes/memory/slots.h"

#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"

namespace tkw::passes {

ChannelId new_channel(Kernel& kernel, Channel::Route route, std::span<const ValueId> tiles) {
  Channel channel{.route = route,
                  .barriers = kernel.buffers.add({.name = "barriers", .bytes = kBarrierPairBytes, .alignment = 8})};
  for (const ValueId tile : tiles) channel.tiles.push_back(buffer_of(kernel, tile));
  return kernel.channels.add(std::move(channel));
}

void set_depth(Kernel& kernel, ChannelId channel, int depth) {
  Channel& ring = kernel.channels[channel];
  for (const BufferId tile : ring.tiles) kernel.buffers[tile].bytes = kernel.buffers[tile].bytes / ring.depth * depth;
  kernel.buffers[ring.barriers].bytes = kBarrierPairBytes * depth;
  ring.depth = depth;
}

std::vector<ValueId> take_slot(Builder& builder, Opcode code, ChannelId channel, std::span<const ValueId> models) {
  Kernel& kernel = builder.kernel;
  const OpId op = builder.add(code, {}, {}, {.channel = channel});
  for (const ValueId model : models) kernel[op].results.push_back(value_like(kernel, model, op));
  return kernel[op].results;
}

}  // namespace tkw::passes
