#pragma once

#include <set>
#include <span>

#include "compiler/gradient/slopes.h"

namespace tkw::gradient {

/// The gradient of a value, in a form that puts work off: `value` times all of `factors`, negated or not, where all of
/// `conditions` hold, and elsewhere zero. It has the promoted type of its value, and may lack dimensions of that.
///
/// A condition waits so that a NaN on the side not taken never meets the zero. A factor waits while it is smaller than
/// the tile, so that it may be applied after a sum, or once for several terms.
///
/// No condition can wait beyond a sum along it, or with terms that lack it. That leaves *gaps*: zeros in `value`, for
/// elements that reach no result. From then on, a zero stays zero beside a slope that has met a pole.
struct Adjoint {
  ValueId value;
  std::multiset<ValueId> factors;
  std::set<ValueId> conditions;
  bool is_negated = false;
  bool has_gaps = false;
};

/// The dimensions of all its parts.
DimSet dims_of(const Algebra& b, const Adjoint& adjoint);

/// `tile` has the dimensions of the operation that has this slope.
Adjoint along(Algebra& b, Adjoint adjoint, const Slope& slope, DimSet tile);

/// Applies the factors and conditions that have any of `dims`.
Adjoint settled_along(Algebra& b, Adjoint adjoint, DimSet dims);
/// Applies everything.
ValueId settled(Algebra& b, Adjoint adjoint);

Adjoint summed(Algebra& b, Adjoint adjoint, DimSet over);
/// What all the terms have in common goes on waiting.
Adjoint sum_of(Algebra& b, std::span<const Adjoint> terms);

}  // namespace tkw::gradient
