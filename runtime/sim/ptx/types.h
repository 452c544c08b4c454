#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tkw::sim {

enum class Space : uint8_t { Generic, Global, Shared, SharedCluster, Local, Param, Const, Register };

/// A PTX type, such as `.s32` or `.bf16x2`.
struct Type {
  enum class Kind : uint8_t { Predicate, Bits, Unsigned, Signed, Float };

  Kind kind = Kind::Bits;
  uint8_t bits = 32;  ///< Of one element.
  uint8_t count = 1;  ///< Two in a packed type.
  uint8_t exponent_bits = 0;
  uint8_t fraction_bits = 0;

  constexpr int total_bits() const { return bits * count; }
  constexpr int bytes() const { return total_bits() / 8; }
  constexpr bool is_float() const { return kind == Kind::Float; }
  constexpr bool is_signed() const { return kind == Kind::Signed; }
  constexpr Type element() const { return {kind, bits, 1, exponent_bits, fraction_bits}; }
  bool operator==(const Type&) const = default;
};

inline constexpr Type kPredicate{Type::Kind::Predicate, 1};
inline constexpr Type kU16{Type::Kind::Unsigned, 16};
inline constexpr Type kU32{Type::Kind::Unsigned, 32};
inline constexpr Type kS32{Type::Kind::Signed, 32};
inline constexpr Type kU64{Type::Kind::Unsigned, 64};
inline constexpr Type kE2M1{Type::Kind::Float, 4, 1, 2, 1};
inline constexpr Type kE4M3{Type::Kind::Float, 8, 1, 4, 3};
inline constexpr Type kE5M2{Type::Kind::Float, 8, 1, 5, 2};
inline constexpr Type kF16{Type::Kind::Float, 16, 1, 5, 10};
inline constexpr Type kBF16{Type::Kind::Float, 16, 1, 8, 7};
inline constexpr Type kTF32{Type::Kind::Float, 32, 1, 8, 10};
inline constexpr Type kF32{Type::Kind::Float, 32, 1, 8, 23};
inline constexpr Type kF64{Type::Kind::Float, 64, 1, 11, 52};

/// `name` has no leading dot.
std::optional<Type> parse_type(std::string_view name);

constexpr uint64_t low_bits(int bits) { return bits >= 64 ? ~uint64_t{0} : (uint64_t{1} << bits) - 1; }

/// Widens the low bits of `value` by the sign of `type`.
constexpr uint64_t extend(Type type, uint64_t value) {
  const int unused = 64 - type.total_bits();
  return type.is_signed() ? static_cast<uint64_t>(static_cast<int64_t>(value << unused) >> unused)
                          : value << unused >> unused;
}

enum class Rounding : uint8_t { NearestEven, NearestAway, Zero, Down, Up };

/// The value of the element in the low bits of `bits`. A `tf32` drops its low 13 bits, as tensor cores do.
double to_double(Type type, uint64_t bits);

/// One element of a float type. With `finite`, what would overflow becomes the largest finite value.
uint64_t from_double(Type type, double value, Rounding rounding = Rounding::NearestEven, bool finite = false);

/// Turns a subnormal element into a zero of the same sign.
constexpr uint64_t flush_subnormal(Type type, uint64_t bits) {
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  const uint64_t exponent = low_bits(type.exponent_bits) << (type.bits - 1 - type.exponent_bits);
  return (bits & exponent) != 0 ? bits : bits & sign;
}

}  // namespace tkw::sim
