#pragma once

#include <span>
#include <vector>

#include "compiler/layout/layout.h"

namespace tkw::lower {

/// A digit of a coordinate, and for one on the lanes the lowest bit of the lane's number that it takes.
struct Digit {
  Factor factor;
  int first_lane_bit = 0;
};

/// The digits of `dims` within a wave, the fastest first.
std::vector<Digit> digits_of(const Layout& layout, std::span<const DimId> dims);
/// The same for one dimension, with a digit for each bit of the lane's number.
std::vector<Digit> lane_bits_apart(const Layout& layout, DimId dim);

}  // namespace tkw::lower
