#include "tools/tkwc/data/host_tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/ir/scalar.h"
#include "compiler/support/arithmetic.h"
#include "runtime/launch/binding.h"
#include "runtime/module/error.h"

namespace tkw::tool {
namespace {

constexpr int64_t kGuardBytes = 4096;
constexpr int64_t kMaxBytes = int64_t{1} << 38;

}  // namespace

TensorView placed_view(const Parameter& parameter, std::span<const int64_t> shape, const Placement& placement) {
  TensorView view = TensorView::dense(0, storage_of(parameter.element), shape);
  if (placement.strides) {
    if (placement.strides->size() != shape.size()) {
      throw Error(fmt::format("the view of '{}' has {} strides, but the tensor has rank {}", parameter.name,
                              placement.strides->size(), shape.size()));
    }
    std::ranges::copy(*placement.strides, view.strides.begin());
  }
  return view;
}

void Cursor::operator++() {
  for (int axis = view_.rank - 1; axis >= 0; --axis) {
    if (++position_[axis] < view_.extents[axis]) {
      offset_ += view_.strides[axis];
      return;
    }
    offset_ -= (position_[axis] - 1) * view_.strides[axis];
    position_[axis] = 0;
  }
  done_ = true;
}

HostTensor::HostTensor(const Parameter& parameter, std::span<const int64_t> shape, const Placement& placement)
    : layout_(placed_view(parameter, shape, placement)),
      guard_(parameter.access == Access::In ? std::byte{0xff} : std::byte{0x7b}) {
  const std::optional<ByteRange> range = byte_range(layout_);
  if (!range || range->end - range->begin > kMaxBytes) {
    throw Error(fmt::format("'{}' is too large to hold in memory", parameter.name));
  }
  constexpr int64_t kLine = sizeof(Line);
  const int64_t first =
      round_up(kGuardBytes - range->begin, kLine) + (floor_mod(placement.offset, kLine) * storage_bytes(element()));
  layout_.address = first;
  Line guarded;
  guarded.bytes.fill(guard_);
  lines_.assign(ceil_div(first + range->end + kGuardBytes, kLine), guarded);
}

TensorView HostTensor::view_at(uint64_t base) const {
  TensorView view = layout_;
  view.address += base;
  return view;
}

uint64_t HostTensor::bits(const Cursor& at) const {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes()[index_of(at)], storage_bytes(element()));
  return bits;
}

Number HostTensor::get(const Cursor& at) const {
  if (is_float(element())) return decode_float(element(), bits(at));
  const int unused = is_unsigned(element()) ? 0 : 64 - bits_of(element());
  return static_cast<int64_t>(bits(at) << unused) >> unused;
}

void HostTensor::set(const Cursor& at, const Number& value) {
  const uint64_t bits = to_bits(element(), value);
  std::memcpy(&bytes()[index_of(at)], &bits, storage_bytes(element()));
}

void HostTensor::fill(const Number& value) {
  const uint64_t bits = to_bits(element(), value);
  for (Cursor at = cursor(); at; ++at) std::memcpy(&bytes()[index_of(at)], &bits, storage_bytes(element()));
}

std::optional<int64_t> HostTensor::broken_guard() const {
  std::vector<std::byte> rest(bytes().begin(), bytes().end());
  for (Cursor at = cursor(); at; ++at) std::fill_n(&rest[index_of(at)], storage_bytes(element()), guard_);
  const auto broken = std::ranges::find_if(rest, [&](std::byte byte) { return byte != guard_; });
  if (broken == rest.end()) return std::nullopt;
  return (broken - rest.begin()) - static_cast<int64_t>(layout_.address);
}

uint64_t to_bits(Element element, const Number& value) {
  if (element == Element::Bool) return is_true(value) ? 1 : 0;
  const auto* real = std::get_if<double>(&value);
  return scalar_bits(element,
                     real != nullptr && !is_float(element) ? Number(ir::scalar::to_integer(element, *real)) : value);
}

}  // namespace tkw::tool
