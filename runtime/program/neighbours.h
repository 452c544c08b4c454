#pragma once

#include "runtime/program/plan.h"

/// Fills in the `Neighbourhood` of each step.
namespace tkw::program {

/// A step starts once the one before it has started and stopped waiting. So it need not wait itself if it is
/// independent of every step back to the last that did.
void find_independent_steps(Plan& plan);

/// Keeps global memory busy between steps. While it waits, each asks the L2 cache for some more of what it and the next
/// ones will read in full and no step writes, such as weights. `binding` is the program's.
void choose_prefetches(Plan& plan, const Signature& program, const Binding& binding);

/// Marks the inputs that are so much larger than their step's results that it must read them about once. They would
/// otherwise push temps, code and what has been fetched ahead out of the L2 cache.
void mark_streamed_inputs(Plan& plan);

}  // namespace tkw::program
