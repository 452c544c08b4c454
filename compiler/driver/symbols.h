#pragma once

#include "compiler/ir/kernel.h"

namespace tkw {

/// Fixes the symbols that a `dim` or an `assume` mentions, since what callers must pass cannot be left to the solver.
void pin_visible_symbols(ir::Kernel& kernel);

/// The signature of a kernel whose visible symbols are pinned.
Signature pinned_signature(const ir::Kernel& kernel);

}  // namespace tkw
