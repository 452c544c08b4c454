#pragma once

#include "compiler/passes/context.h"

namespace tkw::passes {

/// What an `Inverse` gives, as two products for each doubling of the side.
///
/// If `t` inverts the blocks of some size on the diagonal, and `e` has what blocks of twice that size add to them, then
/// `t - t e t` inverts those. That is substitution by blocks, so no power of `a` is formed, which might overflow.
ValueId unit_lower_inverse(Builder& builder, ValueId a, DimId rows, DimId columns);

}  // namespace tkw::passes
