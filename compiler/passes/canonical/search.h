#pragma once

#include <array>

#include "compiler/passes/context.h"

/// Searches along a dimension, built from reductions. Coordinates are i32, within the tile, and -1 for no element.
namespace tkw::passes {

/// The greatest or least of the elements that `mask` admits, and its coordinate. NaN wins, then the lowest coordinate.
std::array<ValueId, 2> find_extreme(Builder& builder, Opcode combiner, ValueId x, ValueId mask, DimId dim);

/// The coordinate must be within the tile.
ValueId element_at(Builder& builder, ValueId x, DimId dim, ValueId coordinate);

}  // namespace tkw::passes
