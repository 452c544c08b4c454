#include "compiler/ir/scalar.h"

#include <array>
#include <bit>

namespace tkw::ir::scalar {
namespace {

constexpr int kDoubleFraction = 52;

/// The width of the field that holds a NaN's payload.
int fraction_bits(Element element) {
  switch (element) {
    case Element::E4M3: return 3;
    case Element::E5M2: return 2;
    case Element::F16: return 10;
    case Element::BF16: return 7;
    case Element::F64: return kDoubleFraction;
    default: return 23;
  }
}

uint64_t low_bits(int count) { return count == 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

}  // namespace

double to_float(Element element, int64_t x, Element from) {
  const double sign = x < 0 && from != Element::U64 ? -1 : 1;
  uint64_t magnitude = sign < 0 ? -static_cast<uint64_t>(x) : static_cast<uint64_t>(x);
  if (element == Element::F64) return sign * static_cast<double>(magnitude);
  // Bits that a double would lose are folded into its last, which is all that a narrower type's rounding needs.
  const int lost = std::max(0, static_cast<int>(std::bit_width(magnitude)) - (kDoubleFraction + 1));
  if ((magnitude & low_bits(lost)) != 0) magnitude = (magnitude >> lost | 1) << lost;
  return round_to(element, sign * static_cast<double>(magnitude));
}

int64_t to_integer(Element element, double x) {
  if (element == Element::Bool) return x != 0 ? 1 : 0;
  if (std::isnan(x)) return 0;
  const uint64_t highest = low_bits(bits_of(element) - (is_unsigned(element) ? 0 : 1));
  const int64_t lowest = is_unsigned(element) ? 0 : static_cast<int64_t>(~highest);
  if (x >= static_cast<double>(highest)) return static_cast<int64_t>(highest);
  if (x <= static_cast<double>(lowest)) return lowest;
  return x < 0 ? static_cast<int64_t>(x) : static_cast<int64_t>(static_cast<uint64_t>(x));
}

uint64_t bits_of_float(Element element, double x) {
  // Encoding would saturate these, as a conversion does.
  if (element == Element::E5M2 && std::isinf(x)) return x > 0 ? 0x7C : 0xFC;
  if (!std::isnan(x)) {
    return bits_of(element) == 32 ? std::bit_cast<uint32_t>(static_cast<float>(x)) : encode_float(element, x);
  }
  if (element < Element::E4M3) return encode_float(element, x);
  const int width = bits_of(element);
  const int fraction = fraction_bits(element);
  const auto wide = std::bit_cast<uint64_t>(x);
  uint64_t payload = (wide & low_bits(kDoubleFraction)) >> (kDoubleFraction - fraction);
  if (payload == 0 || element == Element::E4M3) payload = low_bits(fraction);
  return (wide >> 63) << (width - 1) | (low_bits(width - 1) & ~low_bits(fraction)) | payload;
}

double float_of_bits(Element element, uint64_t bits) {
  const int width = bits_of(element);
  const double x = width == 32 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : decode_float(element, bits);
  if (!std::isnan(x) || element == Element::E8M0) return x;
  const int fraction = fraction_bits(element);
  const uint64_t payload = (bits & low_bits(fraction)) << (kDoubleFraction - fraction);
  return std::bit_cast<double>((bits >> (width - 1)) << 63 | uint64_t{0x7FF} << kDoubleFraction | payload);
}

int64_t high_product(Element element, int64_t a, int64_t b) {
  __extension__ using Wide = unsigned __int128;
  const auto wide = [&](int64_t x) {
    return element == Element::U64 ? Wide{static_cast<uint64_t>(x)} : static_cast<Wide>(x);
  };
  return wrap(element, static_cast<int64_t>(wide(a) * wide(b) >> bits_of(element)));
}

int64_t random_bits(Element element, int64_t seed, int64_t n) {
  const int pieces = 128 / bits_of(element);
  const int64_t block = n >> std::countr_zero(static_cast<unsigned>(pieces));
  const auto low = [](auto x) { return static_cast<uint32_t>(x); };
  const auto high = [](auto x) { return static_cast<uint32_t>(static_cast<uint64_t>(x) >> 32); };
  std::array<uint32_t, 4> counter = {low(block), high(block), 0, 0};
  std::array<uint32_t, 2> key = {low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {high(second) ^ counter[1] ^ key[0], low(second), high(first) ^ counter[3] ^ key[1], low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  const int64_t first_bit = (n & (pieces - 1)) * bits_of(element);
  return wrap(element, counter[first_bit / 32] >> first_bit % 32);
}

}  // namespace tkw::ir::scalar
