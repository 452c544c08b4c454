#pragma once

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Takes the late copy out that `expand` has put before a loop of `block`, and sends a piece of it at each step. What
/// the steps leave goes after them.
///
///     if %any { copy_out %c }; loop { mma }     becomes     loop { mma; if … { copy_out a piece } }; copy_out the rest
void spread_copy_out(Kernel& kernel, BlockId block);

}  // namespace tkw::passes
