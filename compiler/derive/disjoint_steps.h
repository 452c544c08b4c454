#pragma once

#include "compiler/ir/structure.h"

namespace tkw::derive {

/// Whether the subscripts of an access tell apart all the steps of the loops around it, so that no two steps of a
/// workgroup reach the same element.
///
///     for T { y[R: start + @T] = …; }          for STEP { y[R: 64 * @STEP + @I] = …; }      where     dim I = 64;
bool has_disjoint_steps(const ir::Kernel& kernel, const ir::Structure& structure, ir::OpId access);

}  // namespace tkw::derive
