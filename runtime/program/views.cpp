#include "runtime/program/views.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/launch/binding.h"
#include "runtime/launch/overlap.h"

namespace tkw::program {
namespace {

using Evaluate = std::function<int64_t(const Formula&)>;
__extension__ using Wide = __int128;

void append_axis(TensorView& view, int64_t extent, int64_t stride) {
  require_intact(view.rank < kMaxRank, "a view has too many dimensions");
  if (extent >= kExtentLimit)
    throw ArgumentError(fmt::format("would have an extent of {}, which is not below 2^48", extent));
  view.extents[view.rank] = std::max<int64_t>(extent, 0);
  view.strides[view.rank++] = stride;
}

void append_axes(TensorView& view, const TensorView& from, int begin, int end) {
  for (int axis = begin; axis < end; ++axis) append_axis(view, from.extents[axis], from.strides[axis]);
}

TensorView apply(const Reindex& reindex, const TensorView& view, const Evaluate& evaluate) {
  require_intact(std::ssize(reindex.sources) == view.rank, "a view has the wrong rank");
  TensorView result{.address = view.address, .element = view.element};
  for (const Formula& extent : reindex.extents) append_axis(result, evaluate(extent), 0);
  // The last axis of a 4-bit tensor counts bytes, and stays as it is.
  if (bits_of(view.element) == 4 && result.rank > 0 && view.rank > 0)
    result.extents[result.rank - 1] = view.shape().back();
  if (result.empty()) return result;

  for (int axis = 0; axis < view.rank; ++axis) {
    const Reindex::Source& source = reindex.sources[axis];
    const int64_t start = evaluate(source.start);
    Wide least = start;
    Wide most = start;
    for (const Reindex::Term& term : source.terms) {
      const Wide reach = Wide{evaluate(term.step)} * (result.extents[term.axis] - 1);
      (reach < 0 ? least : most) += reach;
    }
    if (least < 0 || most >= view.extents[axis]) {
      throw ArgumentError(
          fmt::format("is subscripted at position {} of {}, whose extent is {}",
                      static_cast<int64_t>(std::clamp<Wide>(least < 0 ? least : most, INT64_MIN, INT64_MAX)),
                      source.name, view.extents[axis]));
    }
    result.address += start * view.strides[axis] * storage_bytes(view.element);
    for (const Reindex::Term& term : source.terms) {
      if (result.extents[term.axis] > 1) result.strides[term.axis] += evaluate(term.step) * view.strides[axis];
    }
  }
  return result;
}

TensorView apply(const Split& split, const TensorView& view, const Evaluate& evaluate) {
  require_intact(split.axis < view.rank, "an axis does not exist");
  TensorView parts{.element = view.element};
  for (const Formula& extent : split.extents) append_axis(parts, evaluate(extent), 0);
  if (size_of(parts) != view.extents[split.axis]) {
    throw ArgumentError(fmt::format("has an extent of {}, which cannot be split into {}", view.extents[split.axis],
                                    fmt::join(parts.shape(), " x ")));
  }
  if (!view.empty()) {
    parts = TensorView::dense(0, view.element, parts.shape());
    for (int axis = 0; axis < parts.rank; ++axis) parts.strides[axis] *= view.strides[split.axis];
  }
  TensorView result{.address = view.address, .element = view.element};
  append_axes(result, view, 0, split.axis);
  append_axes(result, parts, 0, parts.rank);
  append_axes(result, view, split.axis + 1, view.rank);
  return result;
}

TensorView apply(const Join& join, const TensorView& view, const Evaluate& /*evaluate*/) {
  require_intact(join.count <= view.rank - join.axis, "an axis does not exist");
  TensorView parts{.element = view.element};
  append_axes(parts, view, join.axis, join.axis + join.count);
  Wide inner = 1;
  int64_t stride = 0;
  for (int axis = parts.rank - 1; axis >= 0 && !view.empty() && inner < kExtentLimit; --axis) {
    if (parts.extents[axis] == 1) continue;
    if (inner == 1) stride = parts.strides[axis];
    if (parts.strides[axis] != inner * stride) {
      throw ArgumentError(fmt::format("has extents {} with strides {}, which cannot be joined into one dimension",
                                      fmt::join(parts.shape(), " x "),
                                      fmt::join(std::span(parts.strides).first(parts.rank), ", ")));
    }
    inner *= parts.extents[axis];
  }
  TensorView result{.address = view.address, .element = view.element};
  append_axes(result, view, 0, join.axis);
  append_axis(result, size_of(parts), stride);
  append_axes(result, view, join.axis + join.count, view.rank);
  return result;
}

}  // namespace

TensorView apply(const ViewStep& step, const TensorView& view, const Evaluate& evaluate) {
  return std::visit([&](const auto& kind) { return apply(kind, view, evaluate); }, step);
}

int64_t size_of(const TensorView& view) {
  int64_t size = view.empty() ? 0 : 1;
  for (const int64_t extent : view.shape()) {
    if (__builtin_mul_overflow(size, extent, &size)) return INT64_MAX;
  }
  return size;
}

bool is_gapless(const TensorView& view) {
  const ByteRange range = byte_range(view).value();
  return (range.end - range.begin) / storage_bytes(view.element) == size_of(view) && self_overlap(view) == Overlap::No;
}

}  // namespace tkw::program
