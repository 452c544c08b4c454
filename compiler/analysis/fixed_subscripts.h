#pragma once

#include <optional>
#include <vector>

#include "compiler/analysis/indexing.h"

/// Subscripts of a tile that depend on nothing but the coordinates of the result.
namespace tkw::analysis {

/// An integer tile that is known when compiling.
struct FixedTile {
  Layout order;  ///< Its offsets are those of `elements`.
  std::vector<int64_t> elements;

  int64_t at(const Point& point) const { return elements[position_of(order, Axis::Offset, point)]; }
};

/// Nothing if anything else decides it, or if it is very large.
std::optional<FixedTile> as_fixed_tile(const Kernel& kernel, Indexing& indexing, ValueId value);

/// If a `SharedLoad` only gives other names to dimensions: the same layout as `layout`, in those names.
std::optional<Layout> as_renamed(const Kernel& kernel, Indexing& indexing, const Op& load, Layout layout);

/// The one `SharedStore` that fills the tile of a `SharedLoad`, if any.
OpId store_behind(const Kernel& kernel, const Structure& structure, const Op& load);

}  // namespace tkw::analysis
