#include "runtime/sim/instructions/shared_matrix.h"

#include "runtime/sim/machine/memory.h"
#include "runtime/sim/machine/report.h"
#include "runtime/sim/machine/tensor_map.h"

namespace tkw::sim {

uint64_t SharedMatrix::along_k(uint64_t mn, uint64_t half) const {
  if (span == 0) return start + mn / 8 * stride + mn % 8 * 16 + half * leading;
  return swizzle(start + mn / 8 * stride + mn % 8 * span + half * 16, span);
}

uint64_t SharedMatrix::along_mn(uint64_t offset, uint64_t k) const {
  if (span == 0) return start + offset / 16 * stride + k % 8 * 16 + k / 8 * leading;
  return swizzle(start + offset / span * leading + offset % span + k % 8 * span + k / 8 * stride, span);
}

SharedMatrix shared_matrix(const Warp& warp, Mask lanes, uint64_t descriptor) {
  const auto field = [&](int first) { return (descriptor >> first & 0x3fff) << 4; };
  // A base offset only shifts the pattern of a swizzle.
  if ((descriptor >> 49 & 7) != 0 && descriptor >> 62 != 0)
    fail(warp, lanes, FaultKind::Unsupported, "a matrix descriptor has a base offset");
  if (warp.cluster->kernel().tensor_blocks > 0) {
    if ((descriptor >> 46 & 7) != 1)
      fail(warp, lanes, FaultKind::Illegal, text("bits 46 to 48 of the matrix descriptor {:#x} must be 1", descriptor));
    if ((descriptor >> 52 & 0x3ff) != 0)
      fail(warp, lanes, FaultKind::Unsupported,
           "a matrix descriptor has an absolute address or a swizzle of 32-byte units");
  }
  constexpr std::array<uint32_t, 4> kSpans{0, 128, 64, 32};
  return {field(0), field(16), field(32), kSpans[descriptor >> 62]};
}

void read_matrix(Warp& warp, const Access& access, Block& block, const SharedMatrix& matrix, const Widener& widen,
                 bool transposed, const Window& window, float* to) {
  const int per_word = 32 / widen.bits();
  const int k = 8 * kDepthBytes / widen.bits();
  const auto read_piece = [&](uint64_t address, ptrdiff_t mn, ptrdiff_t depth, ptrdiff_t stride) {
    std::array<uint32_t, 4> words;
    std::memcpy(words.data(), claim(warp, access, {Space::Shared, address, &block}, sizeof words).data, sizeof words);
    float* element = to + mn * window.mn_stride + depth * window.k_stride;
    for (ptrdiff_t i = 0; i < 4; ++i) widen(words[i], element + i * per_word * stride, stride);
  };
  for (int mn = 0; mn < window.count; mn += transposed ? 4 * per_word : 1) {
    if (transposed) {
      for (int depth = 0; depth < k; ++depth)
        read_piece(matrix.along_mn((window.first + mn) * widen.bits() / 8, depth), mn, depth, window.mn_stride);
    } else {
      for (const int half : {0, 1})
        read_piece(matrix.along_k(window.first + mn, half), mn, half * k / 2, window.k_stride);
    }
  }
}

}  // namespace tkw::sim
