#include "runtime/module/element.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace tkw {
namespace {

constexpr auto kNames =
    std::to_array<std::string_view>({"bool", "i4",   "u4",   "i8",   "u8",   "i16", "u16",  "i32",  "u32", "i64",
                                     "u64",  "e2m1", "e8m0", "e4m3", "e5m2", "f16", "bf16", "tf32", "f32", "f64"});
static_assert(kNames.size() == static_cast<size_t>(Element::F64) + 1);

/// A float narrower than `f32`. The last three are magnitudes, as bits.
struct Format {
  int fraction_bits;
  int bias;
  uint64_t largest;
  uint64_t overflow;  ///< What anything larger becomes.
  uint64_t nan;
};

constexpr Format format_of(Element element) {
  switch (element) {
    case Element::E2M1: return {.fraction_bits = 1, .bias = 1, .largest = 7, .overflow = 7, .nan = 7};
    case Element::E8M0: return {.fraction_bits = 0, .bias = 127, .largest = 0xfe, .overflow = 0xfe, .nan = 0xff};
    case Element::E4M3: return {.fraction_bits = 3, .bias = 7, .largest = 0x7e, .overflow = 0x7e, .nan = 0x7f};
    case Element::E5M2: return {.fraction_bits = 2, .bias = 15, .largest = 0x7b, .overflow = 0x7b, .nan = 0x7f};
    case Element::F16: return {.fraction_bits = 10, .bias = 15, .largest = 0x7bff, .overflow = 0x7c00, .nan = 0x7fff};
    default: return {.fraction_bits = 7, .bias = 127, .largest = 0x7f7f, .overflow = 0x7f80, .nan = 0x7fff};
  }
}

constexpr int kDoubleFractionBits = 52;
constexpr int kDoubleBias = 1023;

uint64_t shift_right_to_even(uint64_t bits, int count) {
  if (count > kDoubleFractionBits + 1) return 0;
  return (bits + (uint64_t{1} << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

}  // namespace

std::string_view name_of(Element element) { return kNames[static_cast<size_t>(element)]; }

std::optional<Element> parse_element(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Element>(i);
  }
  return std::nullopt;
}

uint64_t encode_float(Element element, double value) {
  if (element == Element::F64) return std::bit_cast<uint64_t>(value);
  if (bits_of(element) == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));

  const Format format = format_of(element);
  if (std::isnan(value)) return format.nan;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t one = uint64_t{1} << kDoubleFractionBits;
  const int exponent = static_cast<int>(bits >> kDoubleFractionBits & 0x7ff) - kDoubleBias + format.bias;
  if (element == Element::E8M0) {
    const int nearest = exponent + static_cast<int>(bits >> (kDoubleFractionBits - 1) & 1);
    return std::min<uint64_t>(std::max(nearest, 0), format.largest);
  }
  // A subnormal has the exponent of the smallest normal. The leading one, and any carry, add to the exponent's field.
  const int stored = std::max(exponent, 1);
  const uint64_t significand =
      shift_right_to_even((bits & (one - 1)) | one, kDoubleFractionBits - format.fraction_bits + stored - exponent);
  const uint64_t magnitude = (static_cast<uint64_t>(stored - 1) << format.fraction_bits) + significand;
  return (bits >> 63 << (bits_of(element) - 1)) | (magnitude > format.largest ? format.overflow : magnitude);
}

double decode_float(Element element, uint64_t bits) {
  if (element == Element::F64) return std::bit_cast<double>(bits);
  if (bits_of(element) == 32) return std::bit_cast<float>(static_cast<uint32_t>(bits));

  const Format format = format_of(element);
  if (element == Element::E8M0) {
    const uint64_t exponent = bits & format.nan;
    return exponent == format.nan ? std::numeric_limits<double>::quiet_NaN()
                                  : std::ldexp(1.0, static_cast<int>(exponent) - format.bias);
  }
  const uint64_t sign_bit = uint64_t{1} << (bits_of(element) - 1);
  const uint64_t magnitude = bits & (sign_bit - 1);
  const double sign = (bits & sign_bit) != 0 ? -1.0 : 1.0;
  if (magnitude > format.largest) {
    const bool infinite = magnitude == format.largest + 1 && element != Element::E4M3;
    return infinite ? sign * std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  }
  const int stored = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
  const uint64_t significand = magnitude - (static_cast<uint64_t>(stored - 1) << format.fraction_bits);
  const auto unit = std::bit_cast<double>(
      static_cast<uint64_t>(stored - format.bias - format.fraction_bits + kDoubleBias) << kDoubleFractionBits);
  return sign * static_cast<double>(significand) * unit;
}

}  // namespace tkw
