#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tkw {

/// The element types of the language. `TF32` is an `F32` whose low 13 bits a product may ignore. `E8M0` is a power of
/// two, and so has neither a sign nor a zero. An `int64_t` holds a `U64` as its bits.
enum class Element : uint8_t {
  Bool,
  I4,
  U4,
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  E2M1,
  E8M0,
  E4M3,
  E5M2,
  F16,
  BF16,
  TF32,
  F32,
  F64
};

/// Bits of storage. A `Bool` takes a byte.
constexpr int bits_of(Element element) {
  switch (element) {
    case Element::I4:
    case Element::U4:
    case Element::E2M1: return 4;
    case Element::Bool:
    case Element::I8:
    case Element::U8:
    case Element::E8M0:
    case Element::E4M3:
    case Element::E5M2: return 8;
    case Element::I16:
    case Element::U16:
    case Element::F16:
    case Element::BF16: return 16;
    case Element::I32:
    case Element::U32:
    case Element::TF32:
    case Element::F32: return 32;
    case Element::I64:
    case Element::U64:
    case Element::F64: return 64;
  }
  return 0;
}

constexpr bool is_float(Element element) { return element >= Element::E2M1; }
/// Whether a tensor of it has a gradient, which has the same type. The two coarsest floats could not hold one.
constexpr bool has_gradient(Element element) { return element >= Element::E4M3; }
constexpr bool is_integer(Element element) { return element != Element::Bool && !is_float(element); }
constexpr bool is_unsigned(Element element) {
  return element == Element::U4 || element == Element::U8 || element == Element::U16 || element == Element::U32 ||
         element == Element::U64;
}

/// The spelling in source, such as "bf16".
std::string_view name_of(Element element);
std::optional<Element> parse_element(std::string_view name);

/// The bits of the float type `element` nearest to `value`, ties to even. 8-bit floats saturate and keep NaN. `E2M1`
/// has no NaN, and gives 6 for it. `E8M0` takes the magnitude, with ties upward.
uint64_t encode_float(Element element, double value);
/// The exact value of a float's bits.
double decode_float(Element element, uint64_t bits);

}  // namespace tkw
