#pragma once

#include <optional>
#include <set>

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// Adds the parts of a condition that `&&` joins.
void add_conjuncts(const Kernel& graph, ValueId condition, std::set<ValueId>& conjuncts);

/// A `where` masks the operand of a maximum, and again that of each sum of weights. Once is enough:
///
///     top = amax(c ? x : -inf, N)                     s = c ? x : -inf
///     sum(c ? exp(x - base) : 0, N)      becomes      sum(exp(s - base), N)
///
/// where `base` is that maximum, or a constant in place of minus infinity. A cut finds the `where` again.
void mask_weights_once(Kernel& graph);

/// A value that is minus infinity unless a condition holds.
struct Masked {
  ValueId condition;
  ValueId x;
};

std::optional<Masked> as_masked(Algebra& b, ValueId x, int depth = 0);

/// Whether `x` is made of sums and products of exponentials, of which some may be masked. Where that is 0, so is its
/// derivative.
bool is_total_of_weights(const Kernel& graph, ValueId x);

/// If a quotient divides exponentials, or a product of them, by their sum: that sum.
ValueId total_of_weights(const Kernel& graph, const Op& quotient);

}  // namespace tkw::gradient
