#include "runtime/sim/instructions/floats.h"

#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/lanewise.h"

// The approximate instructions are computed exactly and then rounded, which is within their stated errors but is not
// the hardware's last bit.
namespace tkw::sim {
namespace {

using Function = double (*)(double, double, double);

struct Modifiers {
  Type type;
  Rounding rounding;
  bool flushes;
  bool saturates;
  bool relu;
  std::optional<Type> narrow;  ///< The type of all inputs but the last, if that is not `type`.

  bool is_plain_single() const { return type == kF32 && !flushes && !saturates && !narrow; }
};

Modifiers take_modifiers(Decoder& d) {
  Modifiers modifiers{d.type(), d.rounding().value_or(Rounding::NearestEven), d.take("ftz"), d.take("sat"),
                      d.take("relu")};
  d.require(modifiers.type.bits >= 16 && modifiers.type != kTF32, "it does not take this type");
  if (modifiers.type == kF32 && (d.name() == "add" || d.name() == "sub" || d.name() == "fma")) {
    if (const std::string_view name = d.take_any({"f16", "bf16"}); !name.empty()) {
      d.require_architecture(100);
      modifiers.narrow = parse_type(name);
    }
  }
  if (modifiers.type.count == 2 && modifiers.type.bits == 32) d.require_architecture(100);
  d.require(modifiers.rounding != Rounding::NearestAway, "it does not round that way");
  return modifiers;
}

/// Computes in double precision and rounds to the type. Twice the digits make that second rounding harmless for sums,
/// products, quotients and roots.
Behaviour in_doubles(Decoder& d, const Modifiers& modifiers, int inputs, Function function) {
  const Type type = modifiers.type;
  const Type first = modifiers.narrow.value_or(type);
  const Operands operands = !modifiers.narrow ? take_operands(d, type, inputs)
                            : inputs == 2     ? take_operands(d, type, {first, type})
                                              : take_operands(d, type, {first, first, type});
  return with_rounding(modifiers.rounding, each_lane(operands, [=](const Inputs& in) {
                         const Type element = type.element();
                         const auto flush = [&](uint64_t bits) {
                           return modifiers.flushes ? flush_subnormal(element, bits) : bits;
                         };
                         uint64_t result = 0;
                         for (int shift = 0; shift < type.total_bits(); shift += type.bits) {
                           const auto input = [&](int index, uint64_t bits) {
                             if (modifiers.narrow && index + 1 < inputs) return to_double(first, bits);
                             return index < inputs ? to_double(element, flush(bits >> shift)) : 0;
                           };
                           double value = function(input(0, in.a), input(1, in.b), input(2, in.c));
                           if (modifiers.saturates) value = clamp_to_unit(value);
                           if (modifiers.relu && value <= 0) value = 0;
                           result |= flush(from_double(element, value, modifiers.rounding)) << shift;
                         }
                         return result;
                       }));
}

/// The common case, a whole row at a time.
template <typename Operation>
Behaviour in_singles(Decoder& d, const Modifiers& modifiers, int inputs, Operation operation) {
  return with_rounding(
      modifiers.rounding, whole_row(take_operands(d, kF32, inputs), [operation](uint32_t a, uint32_t b, uint32_t c) {
        const float value = operation(std::bit_cast<float>(a), std::bit_cast<float>(b), std::bit_cast<float>(c));
        return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);
      }));
}

template <typename Operation>
Behaviour binary(Decoder& d, Operation operation) {
  const Modifiers modifiers = take_modifiers(d);
  return modifiers.is_plain_single() ? in_singles(d, modifiers, 2, operation) : in_doubles(d, modifiers, 2, operation);
}

Behaviour decode_add(Decoder& d) {
  return binary(d, [](auto a, auto b, auto) { return a + b; });
}
Behaviour decode_sub(Decoder& d) {
  return binary(d, [](auto a, auto b, auto) { return a - b; });
}
Behaviour decode_mul(Decoder& d) {
  return binary(d, [](auto a, auto b, auto) { return a * b; });
}

/// `a * b + c` for inputs of at most single precision, made odd if inexact so that rounding it again is exact.
double fused_to_odd(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double error = std::abs(product) > std::abs(c) ? c - (sum - product) : product - (sum - c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * HUGE_VAL);
}

Behaviour decode_fma(Decoder& d) {
  const Modifiers modifiers = take_modifiers(d);
  const auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
  if (modifiers.is_plain_single()) return in_singles(d, modifiers, 3, fused);
  if (modifiers.type == kF64 || modifiers.rounding != Rounding::NearestEven) return in_doubles(d, modifiers, 3, fused);
  return in_doubles(d, modifiers, 3, fused_to_odd);
}

Behaviour decode_div(Decoder& d) {
  // This one multiplies by a reciprocal, which is zero for the largest divisors.
  if (d.take("approx")) {
    return in_doubles(d, take_modifiers(d), 2,
                      [](double a, double b, double) { return std::abs(b) > 0x1p126 ? a * (0 / b) : a / b; });
  }
  d.take("full");
  return binary(d, [](auto a, auto b, auto) { return a / b; });
}

template <bool kLarger, bool kPropagates>
Behaviour extreme(Decoder& d) {
  if (d.take("xorsign") && d.take("abs")) {
    return in_doubles(d, take_modifiers(d), 2, [](double a, double b, double) {
      const double magnitude = extreme_of(std::abs(a), std::abs(b), kLarger, kPropagates);
      return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
    });
  }
  if (d.operands_left() == 4) {
    d.require_architecture(100);
    return in_doubles(d, take_modifiers(d), 3, [](double a, double b, double c) {
      return extreme_of(extreme_of(a, b, kLarger, kPropagates), c, kLarger, kPropagates);
    });
  }
  return binary(d,
                [](auto a, auto b, auto) { return static_cast<decltype(a)>(extreme_of(a, b, kLarger, kPropagates)); });
}

Behaviour decode_min(Decoder& d) { return d.take("NaN") ? extreme<false, true>(d) : extreme<false, false>(d); }
Behaviour decode_max(Decoder& d) { return d.take("NaN") ? extreme<true, true>(d) : extreme<true, false>(d); }

constexpr std::pair<std::string_view, Function> kUnaryFunctions[] = {
    {"abs", [](double a, double, double) { return std::abs(a); }},
    {"neg", [](double a, double, double) { return -a; }},
    {"rcp", [](double a, double, double) { return 1 / a; }},
    {"sqrt", [](double a, double, double) { return std::sqrt(a); }},
    {"rsqrt", [](double a, double, double) { return 1 / std::sqrt(a); }},
    {"sin", [](double a, double, double) { return std::sin(a); }},
    {"cos", [](double a, double, double) { return std::cos(a); }},
    {"lg2", [](double a, double, double) { return std::log2(a); }},
    {"ex2", [](double a, double, double) { return std::exp2(a); }},
    {"tanh", [](double a, double, double) { return std::tanh(a); }},
};

Behaviour decode_unary(Decoder& d) {
  d.take("approx");
  for (const auto& [name, function] : kUnaryFunctions) {
    if (name == d.name()) return in_doubles(d, take_modifiers(d), 1, function);
  }
  d.reject("the simulator does not know this function");
}

Behaviour decode_copysign(Decoder& d) {
  const Type type = d.type();
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  return each_lane(take_operands(d, type, 2), [sign](const Inputs& in) { return (in.a & sign) | (in.b & ~sign); });
}

constexpr Opcode kOpcodes[] = {
    {"add", decode_add},     {"sub", decode_sub},    {"mul", decode_mul},           {"fma", decode_fma},
    {"mad", decode_fma},     {"div", decode_div},    {"min", decode_min},           {"max", decode_max},
    {"abs", decode_unary},   {"neg", decode_unary},  {"rcp", decode_unary},         {"sqrt", decode_unary},
    {"rsqrt", decode_unary}, {"sin", decode_unary},  {"cos", decode_unary},         {"lg2", decode_unary},
    {"ex2", decode_unary},   {"tanh", decode_unary}, {"copysign", decode_copysign},
};

}  // namespace

std::span<const Opcode> float_opcodes() { return kOpcodes; }

}  // namespace tkw::sim
