#pragma once

#include <optional>

#include "compiler/source/unit.h"

namespace tkw::gradient {

/// Derived kernels inherit their source's `invariant` dimensions, but a gradient sums along those. This takes the
/// promise off every kernel but those of `forward`, which give the source's own results, and off those too if they
/// cannot make it.
void settle_invariance(source::Unit& unit, std::optional<source::Callee> forward);

}  // namespace tkw::gradient
