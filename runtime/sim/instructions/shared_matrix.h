#pragma once

#include "runtime/sim/instructions/fragments.h"
#include "runtime/sim/machine/cluster.h"

/// The operands that `wgmma` and `tcgen05` read from shared memory themselves.
namespace tkw::sim {

/// Of one instruction, along K.
inline constexpr int kDepthBytes = 32;

/// A matrix in shared memory, as *core matrices* of eight 16-byte pieces.
struct SharedMatrix {
  uint64_t start;
  uint64_t leading;
  uint64_t stride;
  uint32_t span;  ///< Of the swizzle.

  /// The piece of a K-major matrix that is `half` of the 32 bytes at position `mn`.
  uint64_t along_k(uint64_t mn, uint64_t half) const;
  /// The piece of an MN-major matrix that is `offset` bytes along, at depth `k`.
  uint64_t along_mn(uint64_t offset, uint64_t k) const;
};

/// Decodes the descriptor that `lanes` give.
SharedMatrix shared_matrix(const Warp& warp, Mask lanes, uint64_t descriptor);

/// Which positions along M or N to read, and where each element goes.
struct Window {
  int first;
  int count;
  ptrdiff_t mn_stride;
  ptrdiff_t k_stride;
};

void read_matrix(Warp& warp, const Access& access, Block& block, const SharedMatrix& matrix, const Widener& widen,
                 bool transposed, const Window& window, float* to);

}  // namespace tkw::sim
