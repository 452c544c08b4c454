#pragma once

#include "compiler/ir/structure.h"
#include "compiler/passes/context.h"

namespace tkw::passes {

/// Makes the sum that begins with `start` begin with zero, and adds what it began with once `await` has given it.
void set_accumulator_aside(Kernel& kernel, const Structure& structure, Use start, OpId await);

}  // namespace tkw::passes
