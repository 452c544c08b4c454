#pragma once

#include <cstdint>

#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"

/// Just in time, a whole dimension is compiled for a class of extents, so that a stream of new widths needs few
/// variants.
namespace tkw::analysis {

/// The dimensions for which a tile may be longer than the extent, at no more cost than its masks. Products are laid out
/// for their very extents, and so is whatever a constraint or a schedule mentions.
DimSet classed_dims(const ir::Kernel& kernel);

/// The widths that models favour each have a class to themselves. Other classes hold extents of one alignment, the
/// longest about twice the shortest.
ir::ExtentClass class_of_extent(const ir::Kernel& kernel, DimId dim, int64_t extent);

}  // namespace tkw::analysis
