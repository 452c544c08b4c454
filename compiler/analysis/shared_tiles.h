#pragma once

#include <string>

#include "compiler/analysis/tiles.h"

/// Tiles in shared memory: their layouts, and the operations that make and read them.
namespace tkw::analysis {

/// The widest swizzled panels whose width divides `run` elements along `order[0]`, or plain rows if there are none.
Layout panel_layout(const Kernel& kernel, Type type, std::span<const DimId> order, int run);

/// The same for whole rows of 4-bit elements, two to a byte as a tensor has them.
Layout packed_layout(const Kernel& kernel, DimSet dims, std::span<const DimId> order);
inline bool is_packed(const Layout& shared) { return !shared[Axis::Register].empty(); }

/// How many consecutive elements along `dim` lie side by side.
int shared_run(const Layout& shared, DimId dim);

/// A layout that threads can write as `from` and read as `to`, in vectors and without bank conflicts where possible.
Layout exchange_layout(const Kernel& kernel, Type type, const Layout& from, const Layout& to);

int tile_bytes(Element element, const Layout& layout);
int tile_bytes(const Value& tile);
/// From one tile of a ring to the next, each aligned for its swizzle and for TMA.
int slot_bytes(Element element, const Layout& layout);
int slot_alignment(const Layout& layout);

/// A `Buffer` of its own.
ValueId new_shared_tile(Builder& builder, Type type, const Layout& layout, std::string name);

/// Stores a value from the threads that its layout names, and returns the shared tile.
ValueId store_shared(Builder& builder, ValueId value, const Layout& from, const Layout& shared);

/// Gives `value` registers in `layout`, unless it is a scalar. If its operation is not elementwise and does not say
/// which threads perform it, those do.
ValueId in_registers(Kernel& kernel, ValueId value, const Layout& layout);

/// The lanes and registers of one piece of a `CopyOut`, and what tells its pieces apart.
Layout within_piece(const Op& copy);
Layout pieces_of(const Op& copy);

/// The buffer behind a shared tile.
BufferId buffer_of(const Kernel& kernel, ValueId tile);
/// The channel that has its slots in `buffer`, if any.
ChannelId channel_of(const Kernel& kernel, BufferId buffer);

}  // namespace tkw::analysis
