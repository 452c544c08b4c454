#pragma once

#include "compiler/solve/solve.h"

namespace tkw::solve {

/// Adds a note to the refusal of `problem` for each `require`, directive and pin without which it would fit, and one
/// on the `tune` symbols if other values were tried in vain.
void name_conflicts(const Problem& problem, Diagnostic& refusal);

}  // namespace tkw::solve
