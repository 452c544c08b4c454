#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/launch/tensor_view.h"
#include "runtime/module/formula.h"
#include "runtime/module/manifest.h"

namespace tkw::tool {

/// How a tensor lies in memory. Both count elements.
struct Placement {
  std::optional<std::vector<int64_t>> strides;  ///< Dense, without them.
  int64_t offset = 0;                           ///< Of the first element, from an aligned address.
};

/// A view at address 0. Throws `Error` if the strides are not one for each axis.
TensorView placed_view(const Parameter& parameter, std::span<const int64_t> shape, const Placement& placement);

/// Walks the positions of a view, the last axis fastest.
class Cursor {
 public:
  explicit Cursor(const TensorView& view) : view_(view), done_(view.empty()) {}

  explicit operator bool() const { return !done_; }
  void operator++();
  /// From the view's first element, in elements.
  int64_t offset() const { return offset_; }
  std::span<const int64_t> position() const { return std::span(position_).first(view_.rank); }

 private:
  TensorView view_;
  std::array<int64_t, kMaxRank> position_{};
  int64_t offset_ = 0;
  bool done_;
};

/// A tensor that owns its memory, in which guard bytes surround the elements and fill the gaps between them.
class HostTensor {
 public:
  /// The elements start as guard bytes too: NaN in a tensor that is only read, and very large in one that is written.
  HostTensor(const Parameter& parameter, std::span<const int64_t> shape, const Placement& placement);

  Element element() const { return layout_.element; }
  std::span<const int64_t> shape() const { return layout_.shape(); }
  Cursor cursor() const { return Cursor(layout_); }

  /// All of the memory, guards included.
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(lines_)); }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(lines_)); }
  /// The tensor within a copy of `bytes` at `base`.
  TensorView view_at(uint64_t base) const;
  TensorView view() const { return view_at(reinterpret_cast<uint64_t>(lines_.data())); }

  uint64_t bits(const Cursor& at) const;
  Number get(const Cursor& at) const;
  /// Converts as the language does.
  void set(const Cursor& at, const Number& value);
  void fill(const Number& value);

  /// The distance in bytes from the first element to a guard byte that has changed, if one has.
  std::optional<int64_t> broken_guard() const;

 private:
  struct alignas(256) Line {
    std::array<std::byte, 256> bytes;
  };

  size_t index_of(const Cursor& at) const { return layout_.address + (at.offset() * storage_bytes(element())); }

  TensorView layout_;  ///< Its address is an index into `bytes`.
  std::byte guard_;
  std::vector<Line> lines_;
};

/// The bits of `value` as an `element`, converted as the language does.
uint64_t to_bits(Element element, const Number& value);

}  // namespace tkw::tool
