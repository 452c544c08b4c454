#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "runtime/module/element.h"
#include "runtime/module/validate.h"

namespace tkw {

/// The type that a tensor of `element` is passed as. 4-bit elements are packed in bytes, low nibble first along the
/// last axis, so such a tensor's extents and strides count bytes.
constexpr Element storage_of(Element element) {
  if (element == Element::TF32) return Element::F32;
  return bits_of(element) == 4 ? Element::U8 : element;
}

/// The size of one unit of a tensor's strides.
constexpr int storage_bytes(Element element) { return bits_of(storage_of(element)) / 8; }

/// A strided tensor in some device's memory. Axes are outermost first.
struct TensorView {
  uint64_t address = 0;  ///< Of the element at position 0.
  Element element = Element::F32;
  int rank = 0;
  std::array<int64_t, kMaxRank> extents{};
  std::array<int64_t, kMaxRank> strides{};  ///< In elements. Any may be zero or negative.

  /// A view whose last axis is contiguous and that has no gaps.
  static TensorView dense(uint64_t address, Element element, std::span<const int64_t> extents);

  std::span<const int64_t> shape() const { return std::span(extents).first(rank); }
  bool empty() const;
  bool operator==(const TensorView&) const = default;
};

/// A stride as compiled code takes it, in elements even where they have 4 bits. Along the last axis of such a tensor,
/// position `j` is `j / 2 * 2 * stride + j % 2` elements on, which for a stride of 1 is `j`.
inline int64_t element_stride(const TensorView& view, int axis) {
  return view.strides[axis] * (bits_of(view.element) == 4 && axis + 1 < view.rank ? 2 : 1);
}

/// The offsets from a view's address of the first byte that it covers and of the one after its last.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Nothing, if the view reaches further than any memory could.
std::optional<ByteRange> byte_range(const TensorView& view);

/// The same elements along one axis, with the last axis fastest. Nothing unless they are evenly spaced in that order.
std::optional<TensorView> flattened(const TensorView& view);

/// Gives fixed strides to the axes that have no second position, so that nothing comes to depend on them: 1 for the
/// last axis unless a longer one is contiguous, otherwise 0. In an empty view, no axis has a second position.
void normalise_strides(TensorView& view);

}  // namespace tkw
