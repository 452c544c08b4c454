#pragma once

#include "compiler/ir/kernel.h"

namespace tkw::ir {

/// The distance from 1 to the next float.
double epsilon_of(Element element);

/// The relative error that the language allows a written tensor's values before they are rounded for storing. It is set
/// by the least precise step that leads to them: a float narrowed and then used, a product at the hardware's precision,
/// or `f32` arithmetic.
double tolerance_of(const Kernel& kernel, ParamId tensor);

/// Values as large as this, such as -1e30, say nothing of a tensor's typical magnitude.
inline constexpr double kStandsForInfinity = 1e29;

/// A value may be off by `relative` times its own magnitude, plus `absolute`.
struct Allowance {
  double relative = 0;
  double absolute = 0;
};

/// A float may be off by one step of its type, and by `tolerance` times the sum of its own magnitude and the tensor's
/// `typical` one, since a sum that cancels keeps the errors of its terms. An integer may be off by one if it is rounded
/// from a float that was computed. A tolerance of 0 asks for equal values.
Allowance allowance_of(const Kernel& kernel, ParamId tensor, double tolerance, double typical);

/// Few integers lie near enough to a tie to use their allowance, so it counts only if at most this many do.
constexpr int64_t most_ties(int64_t elements) { return 1 + (elements / 100); }

}  // namespace tkw::ir
