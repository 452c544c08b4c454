#pragma once

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Hands the scales to the tensor cores, in each product of two operands that are narrow floats times a scale for each
/// block along K, in a format that the target has.
///
///   mma (mul %a, (load %m, (div %k, 32))), (mul %b, …), %c    becomes    mma %a, %b, %c, (load %m, %g), …
///   scale_block(32)
void take_block_scales(Kernel& kernel, Context& context);

}  // namespace tkw::passes
