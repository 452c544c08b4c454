#pragma once

#include "compiler/sema/context.h"

namespace tkw::sema {

/// Reports whatever lets the result at a position along an `invariant` dimension depend on its extent, on another
/// position or on the order of workgroups.
void check_invariance(Context& context, const syntax::Kernel& source);

}  // namespace tkw::sema
