#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include <optional>
#include <type_traits>
#include "compiler/ir/opcode.h"
#include "compiler/support/internal_error.h"
#include "runtime/module/element.h"

/// What the elementwise operations do to one element. A float of any type is held as the double of the same value,
/// and an integer or a boolean as the int64_t of the same value, or for a `U64` of the same bits.
namespace tkw::ir::scalar {

inline int64_t wrap(Element element, int64_t x) {
  if (element == Element::Bool) return x & 1;
  const int spare = 64 - bits_of(element);
  const uint64_t high = static_cast<uint64_t>(x) << spare;
  return is_unsigned(element) ? static_cast<int64_t>(high >> spare) : static_cast<int64_t>(high) >> spare;
}

inline double round_to(Element element, double x) {
  if (element == Element::F64) return x;
  if (element == Element::F32 || element == Element::TF32) return static_cast<float>(x);
  return decode_float(element, encode_float(element, x));
}

/// Rounds once, also where a double cannot hold `x`.
double to_float(Element element, int64_t x, Element from = Element::I64);
/// Truncates and saturates; NaN gives 0. To a boolean, whether it is not zero.
int64_t to_integer(Element element, double x);
inline int64_t to_integer(Element element, int64_t x) { return element == Element::Bool ? x != 0 : wrap(element, x); }
inline double to_float(Element element, double x, Element /*from*/ = Element::F64) { return round_to(element, x); }

/// A float's bits and back. Unlike a conversion, these keep the payload of a NaN.
uint64_t bits_of_float(Element element, double x);
double float_of_bits(Element element, uint64_t bits);

/// The language's `random_bits` and `uniform`.
int64_t random_bits(Element element, int64_t seed, int64_t n);
inline double uniform(int64_t seed, int64_t n) {
  return static_cast<double>(random_bits(Element::U32, seed, n) >> 8) * 0x1p-24;
}

template <typename T>
bool compare(Opcode code, Element element, T a, T b) {
  if constexpr (std::is_same_v<T, int64_t>) {
    if (element == Element::U64) return compare<uint64_t>(code, element, a, b);
  }
  return code == Opcode::Eq ? a == b : code == Opcode::Ne ? a != b : code == Opcode::Lt ? a < b : a <= b;
}

int64_t high_product(Element element, int64_t a, int64_t b);

/// The operations whose result depends on whether the highest of 64 bits is a sign.
inline std::optional<uint64_t> compute_unsigned(Opcode code, uint64_t x, uint64_t y) {
  switch (code) {
    case Opcode::Abs: return x;
    case Opcode::Div: return y == 0 ? 0 : x / y;
    case Opcode::CeilDiv: return y == 0 ? 0 : (x / y) + (x % y != 0 ? 1 : 0);
    case Opcode::Mod: return y == 0 ? 0 : x % y;
    case Opcode::Min: return std::min(x, y);
    case Opcode::Max: return std::max(x, y);
    case Opcode::Shr: return x >> (y % 64);
    default: return std::nullopt;
  }
}

/// Arithmetic on integers or booleans. Operands that `code` lacks are ignored.
inline int64_t compute(Opcode code, Element element, int64_t a, int64_t b, int64_t c) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto wrapped = [&](uint64_t bits) { return wrap(element, static_cast<int64_t>(bits)); };
  if (const auto result = element == Element::U64 ? compute_unsigned(code, x, y) : std::nullopt)
    return wrapped(*result);
  switch (code) {
    case Opcode::Neg: return wrapped(-x);
    case Opcode::Not: return wrapped(~x);
    case Opcode::Abs: return wrapped(a < 0 ? -x : x);
    case Opcode::PopCount: return std::popcount(x << (64 - bits_of(element)));
    case Opcode::Clz: return std::min(std::countl_zero(x << (64 - bits_of(element))), bits_of(element));
    case Opcode::MulHi: return high_product(element, a, b);
    case Opcode::Floor:
    case Opcode::Ceil:
    case Opcode::Round: return a;
    case Opcode::Add: return wrapped(x + y);
    case Opcode::Sub: return wrapped(x - y);
    case Opcode::Mul: return wrapped(x * y);
    case Opcode::Fma: return wrapped((x * y) + static_cast<uint64_t>(c));
    case Opcode::Div:
      if (b == 0 || b == -1) return wrapped(x * y);
      return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    case Opcode::CeilDiv:
      if (b == 0 || b == -1) return wrapped(x * y);
      return (a / b) + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0);
    case Opcode::Mod:
      if (b == 0 || b == -1) return 0;
      return (a % b) + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
    case Opcode::Min: return std::min(a, b);
    case Opcode::Max: return std::max(a, b);
    case Opcode::And: return a & b;
    case Opcode::Or: return a | b;
    case Opcode::Xor: return a ^ b;
    case Opcode::Shl: return wrapped(x << (y % bits_of(element)));
    case Opcode::Shr: return a >> (y % bits_of(element));
    default: throw InternalError("not an operation on integers");
  }
}

/// The result before it is rounded to its type.
inline double compute_unrounded(Opcode code, double a, double b, double c) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  switch (code) {
    case Opcode::Neg: return -a;
    case Opcode::Abs: return std::abs(a);
    case Opcode::Floor: return std::floor(a);
    case Opcode::Ceil: return std::ceil(a);
    case Opcode::Round: return std::nearbyint(a);
    case Opcode::Sqrt: return std::sqrt(a);
    case Opcode::Rsqrt: return 1 / std::sqrt(a);
    case Opcode::Exp: return std::exp(a);
    case Opcode::Exp2: return std::exp2(a);
    case Opcode::Log: return std::log(a);
    case Opcode::Log2: return std::log2(a);
    case Opcode::Log1p: return std::log1p(a);
    case Opcode::Expm1:
      return std::expm1(a);
      // glibc's functions of doubles are several ulps off at the largest arguments that lie near a zero.
    case Opcode::Sin: return static_cast<double>(std::sin(static_cast<long double>(a)));
    case Opcode::Cos: return static_cast<double>(std::cos(static_cast<long double>(a)));
    case Opcode::Tanh: return std::tanh(a);
    case Opcode::Erf: return std::erf(a);
    case Opcode::Sigmoid: return std::exp(std::min(a, 0.0)) / (1 + std::exp(-std::abs(a)));
    case Opcode::Add: return a + b;
    case Opcode::Sub: return a - b;
    case Opcode::Mul: return a * b;
    case Opcode::Div: return a / b;
    case Opcode::Pow: return std::pow(a, b);
    case Opcode::Fma: return std::fma(a, b, c);
    case Opcode::Mod: {
      const double rest = std::fmod(a, b);
      if (rest == 0) return std::copysign(0.0, b);
      return (rest < 0) != (b < 0) ? rest + b : rest;
    }
    // Of two zeros the negative one is less, whichever comes first.
    case Opcode::Min: return std::isunordered(a, b) ? kNan : a < b || (a == b && std::signbit(a)) ? a : b;
    case Opcode::Max: return std::isunordered(a, b) ? kNan : a > b || (a == b && !std::signbit(a)) ? a : b;
    default: throw InternalError("not an operation on floats");
  }
}

/// Arithmetic on floats. Rounding twice is harmless for all but a fused multiply-add.
inline double compute(Opcode code, Element element, double a, double b, double c) {
  if (code == Opcode::Fma && element == Element::F32) {
    return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
  }
  return round_to(element, compute_unrounded(code, a, b, c));
}

}  // namespace tkw::ir::scalar
