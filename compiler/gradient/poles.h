#pragma once

#include <set>

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// Whether `x` is made, element by element, from a quotient, a root, a logarithm or a power that the data could make
/// infinite or NaN. A source that adds an epsilon to the argument, or raises it to one, is taken to rule that out. So
/// does one that tests the argument in one of `conditions`.
bool may_meet_pole(const Kernel& graph, ValueId x, const std::set<ValueId>& conditions);

/// Whether a kernel has any such operation.
bool has_poles(const Kernel& kernel);

}  // namespace tkw::gradient
