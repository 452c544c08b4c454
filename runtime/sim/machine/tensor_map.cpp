#include "runtime/sim/machine/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "runtime/sim/simulator.h"
#include "runtime/sim/text.h"

namespace tkw::sim {
namespace {

struct Encoding {
  static constexpr uint32_t kMarker = 0x70616d74;

  uint32_t marker = kMarker;
  Element element;
  uint8_t rank;
  uint8_t swizzle_bytes;
  uint64_t address;
  std::array<uint64_t, 5> extents;
  std::array<uint64_t, 5> strides;
  std::array<uint16_t, 5> box;
  std::array<uint8_t, 5> steps;
};
static_assert(sizeof(Encoding) <= sizeof(TensorMap));

void require(bool holds, std::string_view rule, uint64_t value) {
  if (!holds) throw Fault(FaultKind::Illegal, text("invalid tensor map: {}, not {}", rule, value));
}

void check(const TensorMapShape& shape) {
  const int bits = bits_of(shape.element);
  require(bits >= 8, "elements must have at least 8 bits", bits);
  require(shape.rank >= 1 && shape.rank <= 5, "the rank must be 1 to 5", shape.rank);
  require(shape.address % 16 == 0, "the address must be 0 modulo 16", shape.address % 16);
  require(shape.strides[0] * 8 == uint64_t(bits), "the first stride must be one element", shape.strides[0]);
  for (int i = 0; i < shape.rank; ++i) {
    require(shape.extents[i] >= 1 && shape.extents[i] <= uint64_t{1} << 32, "an extent must be 1 to 2^32",
            shape.extents[i]);
    require(shape.box[i] >= 1 && shape.box[i] <= 256, "a side of the box must be 1 to 256", shape.box[i]);
    require(shape.steps[i] >= 1 && shape.steps[i] <= (i == 0 ? 1 : 8), "a step must be 1 to 8, and the first 1",
            shape.steps[i]);
    require(i == 0 || (shape.strides[i] % 16 == 0 && shape.strides[i] < uint64_t{1} << 40),
            "a stride must be a multiple of 16 bytes below 2^40", shape.strides[i]);
  }
  const int span = shape.swizzle_bytes;
  const uint64_t row = shape.box[0] * shape.strides[0];
  require(span == 0 || span == 32 || span == 64 || span == 128, "the swizzle must be 0, 32, 64 or 128 bytes", span);
  require(row % 16 == 0, "a row of the box must be a multiple of 16 bytes", row);
  require(span == 0 || row <= uint64_t(span), "the bytes in a row of the box must be at most the swizzle's", row);
}

}  // namespace

TensorMap encode_tensor_map(const TensorMapShape& shape) {
  check(shape);
  Encoding encoding{.element = shape.element,
                    .rank = static_cast<uint8_t>(shape.rank),
                    .swizzle_bytes = static_cast<uint8_t>(shape.swizzle_bytes),
                    .address = shape.address,
                    .extents = shape.extents,
                    .strides = shape.strides};
  std::ranges::copy(shape.box, encoding.box.begin());
  std::ranges::copy(shape.steps, encoding.steps.begin());
  TensorMap map;
  std::memcpy(map.bytes.data(), &encoding, sizeof encoding);
  return map;
}

std::optional<TensorMapShape> decode_tensor_map(const TensorMap& map) {
  Encoding encoding;
  std::memcpy(static_cast<void*>(&encoding), map.bytes.data(), sizeof encoding);
  if (encoding.marker != Encoding::kMarker) return std::nullopt;
  TensorMapShape shape{.element = encoding.element,
                       .address = encoding.address,
                       .rank = encoding.rank,
                       .extents = encoding.extents,
                       .strides = encoding.strides,
                       .swizzle_bytes = encoding.swizzle_bytes};
  std::ranges::copy(encoding.box, shape.box.begin());
  std::ranges::copy(encoding.steps, shape.steps.begin());
  check(shape);
  return shape;
}

}  // namespace tkw::sim
