#include "compiler/lower/digits.h"

#include <algorithm>

namespace tkw::lower {

std::vector<Digit> digits_of(const Layout& layout, std::span<const DimId> dims) {
  std::vector<Digit> digits;
  for (const Axis axis : {Axis::Register, Axis::Lane}) {
    int below = 1;
    for (const Factor& factor : layout[axis]) {
      if (std::ranges::count(dims, factor.dim) > 0) digits.push_back({factor, axis == Axis::Lane ? below : 0});
      below *= factor.size;
    }
  }
  std::ranges::sort(digits, {}, [](const Digit& digit) { return std::pair(digit.factor.stride, digit.factor.dim); });
  return digits;
}

std::vector<Digit> lane_bits_apart(const Layout& layout, DimId dim) {
  std::vector<Digit> digits;
  for (const auto& [factor, lane_bit] : digits_of(layout, {&dim, 1})) {
    if (lane_bit == 0) digits.push_back({factor});
    for (int bit = 1; lane_bit != 0 && bit < factor.size; bit *= 2)
      digits.push_back({{dim, 2, factor.stride * bit}, lane_bit * bit});
  }
  return digits;
}

}  // namespace tkw::lower
