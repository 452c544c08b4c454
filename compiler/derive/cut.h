#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "compiler/derive/freedom.h"
#include "compiler/target/target.h"

namespace tkw::derive {

/// What becomes of the dimensions of a graph. Those that it does not name stay whole.
struct Cut {
  DimSet split;    ///< Among workgroups.
  DimSet stepped;  ///< By loops.
  DimId parted;    ///< A stepped dimension whose steps workgroups share, if any.
  /// The sizes of tile that the solver may pick from, the likeliest first. A dimension that has none is unit.
  std::map<DimId, std::vector<int64_t>> sizes;
  DimSet by_waves;  ///< Each position along these has a wave of its own.
  /// For some sets of tiled dimensions, the most that the product of their sizes may be.
  std::map<DimSet, int64_t> limits;
  DimSet exact;  ///< Their one size divides their extent, which the kernel assumes.

  DimSet units() const;
  auto operator<=>(const Cut&) const = default;
};

/// What is known of the extents, with an entry for each dimension.
struct Extents {
  std::span<const int64_t> most;
  std::span<const int64_t> likely;  ///< These only guide the sizes of tiles.
  bool are_exact = false;           ///< They are those of the one launch that asks.
};

/// Which free dimensions stay whole, in the order in which to try.
enum class Wholes : uint8_t {
  Modest,  ///< All, if the source cuts others and its tiles are then of a modest size. Otherwise as the next.
  Gainful,
  Necessary,
  All,
};

/// The dimensions `held` stay whole, whatever their extents.
Cut choose_cut(const Freedom& freedom, Extents extents, DimSet held, Wholes wholes, const Target& target);

/// Whether a workgroup might hold the tiles with every free dimension whole.
bool is_modest(const Freedom& freedom, std::span<const int64_t> extents, const Target& target);

/// States the cut in a kernel's dimensions, grid, symbols and requirements.
void declare_cut(Kernel& kernel, const Freedom& freedom, const Cut& cut);

}  // namespace tkw::derive
