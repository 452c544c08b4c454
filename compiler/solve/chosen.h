#pragma once

#include "compiler/solve/pins.h"
#include "compiler/target/target.h"

#include "compiler/ir/kernel.h"

namespace tkw::solve {

/// Takes the `choose` directives out of the schedule, and fixes the symbols that they name. Returns `given` with their
/// other choices added. What `-D` has fixed stays, and of two directives the later holds.
Pins take_choices(ir::Kernel& kernel, const Target& target, Pins given);

}  // namespace tkw::solve
