#include <algorithm>

#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/floats.h"
#include "runtime/sim/instructions/lanewise.h"

namespace tkw::sim {
namespace {

struct Conversion {
  Type to;
  Type from;
  std::optional<Rounding> rounding;
  double (*to_integral)(double) = nullptr;
  bool flushes = false;
  bool saturates = false;
  bool finite = false;
  bool relu = false;

  double read(uint64_t bits) const {
    const double value = to_double(from.element(), flushes && from == kF32 ? flush_subnormal(from, bits) : bits);
    return to_integral != nullptr ? to_integral(value) : value;
  }

  uint64_t round(double value) const {
    if (saturates) value = clamp_to_unit(value);
    if (relu && value <= 0) value = 0;
    const uint64_t bits = from_double(to.element(), value, rounding.value_or(Rounding::NearestEven), finite);
    return flushes && to == kF32 ? flush_subnormal(to, bits) : bits;
  }
};

Conversion take_conversion(Decoder& d) {
  Conversion conversion{.to = d.type(), .from = d.type(), .rounding = d.rounding()};
  if (d.take("rni")) conversion.to_integral = [](double value) { return std::nearbyint(value); };
  if (d.take("rzi")) conversion.to_integral = [](double value) { return std::trunc(value); };
  if (d.take("rmi")) conversion.to_integral = [](double value) { return std::floor(value); };
  if (d.take("rpi")) conversion.to_integral = [](double value) { return std::ceil(value); };
  conversion.flushes = d.take("ftz");
  conversion.saturates = d.take("sat");
  conversion.finite = d.take("satfinite");
  conversion.relu = d.take("relu");
  return conversion;
}

uint64_t largest_of(Type type) { return low_bits(type.bits - type.is_signed()); }
int64_t smallest_of(Type type) { return type.is_signed() ? static_cast<int64_t>(~largest_of(type)) : 0; }

uint64_t saturate(Type to, Type from, uint64_t value) {
  const auto as_signed = static_cast<int64_t>(value);
  return from.is_signed() && as_signed < 0 ? std::max(as_signed, smallest_of(to)) : std::min(value, largest_of(to));
}

Behaviour between_integers(Decoder& d, const Conversion& conversion) {
  const Type to = conversion.to;
  const Type from = conversion.from;
  const Operands operands = take_operands(d, to, {from});
  if (conversion.saturates) return each_lane(operands, [=](const Inputs& in) { return saturate(to, from, in.a); });
  return [=](Warp& warp, Mask lanes) {
    Values values = warp.read(operands.inputs[0], from);
    if (operands.result.bits > to.bits) {
      for (uint64_t& value : values) value = extend(to, value);
    }
    warp.write(operands.result, lanes, values);
  };
}

Behaviour float_to_integer(Decoder& d, const Conversion& conversion) {
  d.require(conversion.to_integral != nullptr, "it needs one of .rni .rzi .rmi .rpi");
  const Type to = conversion.to;
  const double limit = std::ldexp(1.0, to.bits - to.is_signed());
  const uint64_t for_nan = to.bits == 64 || conversion.from == kF64 ? extend(to, uint64_t{1} << (to.bits - 1)) : 0;
  return each_lane(take_operands(d, to, {conversion.from}), [=](const Inputs& in) -> uint64_t {
    const double value = conversion.read(in.a);
    if (std::isnan(value)) return for_nan;
    if (value >= limit) return largest_of(to);
    if (value <= static_cast<double>(smallest_of(to))) return smallest_of(to);
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  });
}

/// A double that rounds to any narrower type as `magnitude` does: the bits that do not fit leave a sticky last bit.
double to_odd_double(uint64_t magnitude) {
  const uint64_t lost = low_bits(std::max(static_cast<int>(std::bit_width(magnitude)) - 53, 0));
  return static_cast<double>((magnitude & ~lost) | ((magnitude & lost) != 0 ? lost + 1 : 0));
}

Behaviour integer_to_float(Decoder& d, const Conversion& conversion) {
  d.require(conversion.rounding.has_value(), "it needs one of .rn .rz .rm .rp");
  const bool is_signed = conversion.from.is_signed();
  const Operands operands = take_operands(d, conversion.to, {conversion.from});
  if (conversion.to == kF64) {
    return with_rounding(*conversion.rounding, each_lane(operands, [=](const Inputs& in) {
      return conversion.round(is_signed ? static_cast<double>(static_cast<int64_t>(in.a)) : static_cast<double>(in.a));
    }));
  }
  return each_lane(operands, [=](const Inputs& in) {
    return conversion.round(is_signed && in.a >> 63 != 0 ? -to_odd_double(-in.a) : to_odd_double(in.a));
  });
}

Behaviour between_floats(Decoder& d, const Conversion& conversion) {
  const Type to = conversion.to;
  const Type from = conversion.from;
  if (to.bits == 8 || from.bits == 8) d.require_architecture(89);
  d.require(to.bits >= 8 && from.bits >= 8, "the simulator does not convert 4-bit floats");
  if (to.count == 1) {
    return each_lane(take_operands(d, to, {from}),
                     [=](const Inputs& in) { return conversion.round(conversion.read(in.a)); });
  }
  // Of two inputs, the first becomes the high half.
  const bool packed = from.count == 2;
  return each_lane(packed ? take_operands(d, to, {from}) : take_operands(d, to, {from, from}), [=](const Inputs& in) {
    return conversion.round(conversion.read(packed ? in.a >> from.bits : in.a)) << to.bits |
           conversion.round(conversion.read(packed ? in.a : in.b));
  });
}

Behaviour decode_pack(Decoder& d) {
  d.choose({"sat"});
  const Type to = d.type();
  const Type from = d.type();
  const Operands operands =
      to.bits == 16 ? take_operands(d, kU32, {from, from}) : take_operands(d, kU32, {from, from, d.type()});
  return each_lane(operands, [=](const Inputs& in) {
    const uint64_t mask = low_bits(to.bits);
    return (in.c << to.bits | (saturate(to, from, in.a) & mask)) << to.bits | (saturate(to, from, in.b) & mask);
  });
}

Behaviour decode_cvt(Decoder& d) {
  if (d.take("pack")) return decode_pack(d);
  const Conversion conversion = take_conversion(d);
  if (conversion.from.is_float())
    return conversion.to.is_float() ? between_floats(d, conversion) : float_to_integer(d, conversion);
  return conversion.to.is_float() ? integer_to_float(d, conversion) : between_integers(d, conversion);
}

constexpr Opcode kOpcodes[] = {{"cvt", decode_cvt}};

}  // namespace

std::span<const Opcode> conversion_opcodes() { return kOpcodes; }

}  // namespace tkw::sim
