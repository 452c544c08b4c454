#pragma once

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Makes two neighbours in the grid issue each product together, if all are in tensor memory and have the same B in
/// both. Each block then loads and holds only half of that. Gives the dimension along which they are neighbours:
/// `asked`, if that is given. Nothing changes if it gives none.
DimId pair_neighbours(Kernel& kernel, Context& context, DimId asked);

}  // namespace tkw::passes
