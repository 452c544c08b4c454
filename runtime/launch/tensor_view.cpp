#include "runtime/launch/tensor_view.h"

#include <algorithm>

namespace tkw {

TensorView TensorView::dense(uint64_t address, Element element, std::span<const int64_t> extents) {
  TensorView view{.address = address, .element = element, .rank = static_cast<int>(extents.size())};
  int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.extents[axis] = extents[axis];
    view.strides[axis] = stride;
    // Saturating leaves `byte_range` to refuse the view.
    if (__builtin_mul_overflow(stride, extents[axis], &stride)) stride = INT64_MAX;
  }
  return view;
}

bool TensorView::empty() const { return std::ranges::count(shape(), 0) > 0; }

std::optional<ByteRange> byte_range(const TensorView& view) {
  constexpr int64_t kReach = int64_t{1} << 56;
  if (view.empty()) return ByteRange{};
  const int size = storage_bytes(view.element);
  ByteRange range{.begin = 0, .end = size};
  for (int axis = 0; axis < view.rank; ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(view.strides[axis], view.extents[axis] - 1, &reach)) return std::nullopt;
    if (reach > kReach / size || reach < -kReach / size) return std::nullopt;
    (reach < 0 ? range.begin : range.end) += reach * size;
  }
  return range;
}

std::optional<TensorView> flattened(const TensorView& view) {
  TensorView flat{.address = view.address, .element = view.element, .rank = 1, .extents = {view.empty() ? 0 : 1}};
  int64_t& count = flat.extents[0];
  for (int axis = view.rank - 1; axis >= 0 && count > 0; --axis) {
    if (view.extents[axis] == 1) continue;
    if (count == 1) flat.strides[0] = view.strides[axis];
    int64_t next = 0;
    if (__builtin_mul_overflow(flat.strides[0], count, &next) || next != view.strides[axis] ||
        __builtin_mul_overflow(count, view.extents[axis], &count))
      return std::nullopt;
  }
  return flat;
}

void normalise_strides(TensorView& view) {
  const bool empty = view.empty();
  bool contiguous = false;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (empty || view.extents[axis] == 1) view.strides[axis] = axis == view.rank - 1 && !contiguous ? 1 : 0;
    contiguous = contiguous || view.strides[axis] == 1;
  }
}

}  // namespace tkw
