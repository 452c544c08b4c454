#pragma once

#include <algorithm>
#include <cmath>

#include <cstddef>
#include <span>

#include "runtime/sim/instructions/decoder.h"

/// One warp's share of a matrix product, for `mma` and `wgmma`: 16 rows, N columns and at most 32 bytes of K.
///
/// Elements are held as floats. Products of 8-bit integers, and their sums over one instruction, are exact in those.
namespace tkw::sim {

inline constexpr int kRows = 16;
inline constexpr int kMaxColumns = 256;
inline constexpr int kMaxDepth = 64;

struct ProductShape {
  int m = 0;
  int n = 0;
  int k = 0;
};

/// Takes a modifier such as `.m64n256k16`.
ProductShape take_product_shape(Decoder& d);

/// Widens packed elements of an operand's type.
class Widener {
 public:
  explicit Widener(Type type);
  int bits() const { return bits_; }
  /// Writes the elements of `word`, lowest first, `stride` apart.
  void operator()(uint32_t word, float* to, ptrdiff_t stride) const {
    if (table_ == nullptr) {
      *to = std::bit_cast<float>(word & kTf32Bits);
      return;
    }
    for (int shift = 0; shift < 32; shift += bits_, to += stride) *to = table_[word >> shift & ((1U << bits_) - 1)];
  }

 private:
  static constexpr uint32_t kTf32Bits = 0xffffe000;

  int bits_;
  const float* table_ = nullptr;
};

/// Reads A from its registers into `a[row * k + depth]`.
void gather_a(const Warp& warp, std::span<const Register> registers, const Widener& widen, int k, float* a);

/// The sums of one 8x8 block of a product, row by row.
using Sums = std::array<float, 64>;
/// Of the first eight rows of `a[][k]` and the first eight columns of `b[k][n]`.
Sums multiply_block(const float* a, const float* b, int n, int k);

inline uint32_t bits_of_result(float total) { return std::isnan(total) ? 0x7fffffff : std::bit_cast<uint32_t>(total); }

/// Adds to the bits of an `f32`, or of an `s32` if the accumulator's `type` is that.
inline uint32_t add_sum(uint32_t addend, float sum, Type type, bool saturates) {
  if (type.is_float()) return bits_of_result(std::bit_cast<float>(addend) + sum);
  const int64_t total = static_cast<int32_t>(addend) + static_cast<int64_t>(sum);
  return static_cast<uint32_t>(saturates ? std::clamp<int64_t>(total, INT32_MIN, INT32_MAX) : total);
}

/// The value of a `ue8m0`, or else of a `ue4m3`.
float block_scale(uint32_t byte, bool is_exponent);

struct Accumulation {
  Type from;  ///< `f32`, `f16` or `s32`, as is `to`.
  Type to;
  bool saturates = false;
  Registers addends;
  Registers results;
  std::array<Type, 2> operands;
  bool is_scaled = false;  ///< The operands have been multiplied by block scales.
};

/// Computes `a[16][k] * b[k][n]` and adds the addends, or nothing in the lanes outside `adding`.
void multiply(Warp& warp, const float* a, const float* b, int n, int k, const Accumulation& accumulation, Mask adding);

}  // namespace tkw::sim
