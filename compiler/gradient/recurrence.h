#pragma once

#include <optional>

#include "compiler/gradient/derivative.h"

namespace tkw::gradient {

/// A recurrence whose steps pass values on through memory cannot be unrolled, but one step can be lifted. So this makes
/// a program that does what the kernel does, with a launch for each step and the loop's `var`s in temps. The gradient
/// of that is the reversed loop.
///
///     var state = 0;                      temp state = 0;
///     for L { …; state = …; }    becomes  for STEP { step(x[L: 64 * @STEP + @X], …, state); }
///                                         if L % 64 > 0 { step(the rest of x, …, state); }
///
/// There is none unless all effects are in one such loop, whose steps touch only their own positions along it.
/// `tune` symbols take their first values.
std::optional<Callee> step_by_step(source::Unit& unit, int kernel);

}  // namespace tkw::gradient
