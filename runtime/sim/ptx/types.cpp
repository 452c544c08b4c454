#include "runtime/sim/ptx/types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace tkw::sim {
namespace {

using Kind = Type::Kind;

constexpr std::pair<std::string_view, Type> kTypes[] = {
    {"b32", {Kind::Bits, 32}},
    {"b64", {Kind::Bits, 64}},
    {"b16", {Kind::Bits, 16}},
    {"b8", {Kind::Bits, 8}},
    {"s32", kS32},
    {"s64", {Kind::Signed, 64}},
    {"s16", {Kind::Signed, 16}},
    {"s8", {Kind::Signed, 8}},
    {"u32", kU32},
    {"u64", kU64},
    {"u16", kU16},
    {"u8", {Kind::Unsigned, 8}},
    {"f32", kF32},
    {"f64", kF64},
    {"f16", kF16},
    {"bf16", kBF16},
    {"tf32", kTF32},
    {"e2m1", kE2M1},
    {"e4m3", kE4M3},
    {"e5m2", kE5M2},
    {"pred", kPredicate},
    {"s4", {Kind::Signed, 4}},
    {"u4", {Kind::Unsigned, 4}},
};

constexpr int bias_of(Type type) { return (1 << (type.exponent_bits - 1)) - 1; }

/// The bits below the fraction, which only `tf32` has.
constexpr int padding_of(Type type) { return type.bits - 1 - type.exponent_bits - type.fraction_bits; }

/// `e4m3` spends the top exponent on numbers, and has one NaN and no infinity.
constexpr bool has_infinity(Type type) { return type.exponent_bits != kE4M3.exponent_bits; }

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

bool rounds_away(Rounding rounding, bool negative, bool odd, uint64_t rest, uint64_t half) {
  switch (rounding) {
    case Rounding::NearestEven: return rest + odd > half;
    case Rounding::NearestAway: return rest >= half;
    case Rounding::Zero: return false;
    case Rounding::Down: return negative && rest != 0;
    case Rounding::Up: return !negative && rest != 0;
  }
  return false;
}

/// The exponent and fraction of a finite value, with no upper limit on the exponent.
uint64_t round_magnitude(Type type, double value, Rounding rounding) {
  const auto bits = std::bit_cast<uint64_t>(value);
  const int field = static_cast<int>(bits >> 52 & 0x7ff);
  const uint64_t significand = (bits & low_bits(52)) | (field != 0 ? uint64_t{1} << 52 : 0);
  const int exponent = field - 1023 + bias_of(type);
  const int dropped = std::min(52 - type.fraction_bits + std::max(1 - exponent, 0), 62);
  const uint64_t kept = significand >> dropped;
  const bool away = rounds_away(rounding, std::signbit(value), kept & 1, significand & low_bits(dropped),
                                uint64_t{1} << (dropped - 1));
  // The leading one, and any carry out of the fraction, add to the exponent.
  return (static_cast<uint64_t>(std::max(exponent - 1, 0)) << type.fraction_bits) + kept + away;
}

}  // namespace

std::optional<Type> parse_type(std::string_view name) {
  const bool packed = name.ends_with("x2");
  if (packed) name.remove_suffix(2);
  for (auto [spelling, type] : kTypes) {
    if (spelling != name) continue;
    if (packed && type.bits != 8 && type.bits != 16 && type != kF32) break;
    type.count = packed ? 2 : 1;
    return type;
  }
  return std::nullopt;
}

double to_double(Type type, uint64_t bits) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type == kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == kBF16) return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
  const double sign = (bits >> (type.bits - 1) & 1) != 0 ? -1 : 1;
  bits >>= padding_of(type);
  const uint64_t fraction = bits & low_bits(type.fraction_bits);
  const uint64_t field = bits >> type.fraction_bits & low_bits(type.exponent_bits);
  // Every `e2m1` is a number.
  if (field == low_bits(type.exponent_bits) && type != kE2M1) {
    if (has_infinity(type) && fraction == 0) return sign * std::numeric_limits<double>::infinity();
    if (has_infinity(type) || fraction == low_bits(type.fraction_bits)) return std::numeric_limits<double>::quiet_NaN();
  }
  const auto significand = static_cast<int>(field != 0 ? fraction | uint64_t{1} << type.fraction_bits : fraction);
  return sign * significand * power_of_two(std::max(static_cast<int>(field), 1) - bias_of(type) - type.fraction_bits);
}

uint64_t from_double(Type type, double value, Rounding rounding, bool finite) {
  if (type.bits == 64) return std::bit_cast<uint64_t>(value);
  const int width = type.exponent_bits + type.fraction_bits;
  if (std::isnan(value)) return low_bits(width) << padding_of(type);
  if (type == kF32 && rounding == Rounding::NearestEven && !finite)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  const uint64_t overflow = has_infinity(type) ? low_bits(type.exponent_bits) << type.fraction_bits : low_bits(width);
  const bool negative = std::signbit(value);
  uint64_t magnitude = std::isinf(value) ? overflow : round_magnitude(type, value, rounding);
  if (magnitude >= overflow) {
    const bool inward = rounding == Rounding::Zero || rounding == (negative ? Rounding::Up : Rounding::Down);
    magnitude = finite || (inward && !std::isinf(value)) ? overflow - 1 : overflow;
  }
  return (static_cast<uint64_t>(negative) << width | magnitude) << padding_of(type);
}

}  // namespace tkw::sim
