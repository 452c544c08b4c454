#pragma once

#include "compiler/ir/structure.h"
#include "compiler/sema/tuning/rules.h"

namespace tkw::sema {

/// Whether the exponent of `power` is a tile less an extreme that has seen that very tile, wherever the power is used.
///
/// Any shift cancels in real numbers. But only such a one keeps the powers in range whichever tile comes first, and is
/// minus infinity only where they are all 0.
bool is_bounded(const ir::Kernel& kernel, const ir::Structure& structure, const Forms& forms, const ir::Op& power);

}  // namespace tkw::sema
