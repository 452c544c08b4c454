#pragma once

#include "compiler/ir/kernel.h"

namespace tkw::sema {

/// Sets `Parameter::overwritten` on the `out` tensors of a checked kernel that one plain write provably covers.
void mark_overwritten(ir::Kernel& kernel);

}  // namespace tkw::sema
