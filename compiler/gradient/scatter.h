#pragma once

#include <vector>

#include "compiler/gradient/adjoint.h"
#include "compiler/gradient/storage.h"

namespace tkw::gradient {

/// A read of a tensor or a tile: an index for each of its axes.
struct Subscripts {
  std::vector<DimId> axes;
  std::vector<ValueId> indices;
  DimSet span;  ///< The dimensions of what it gives.
};

/// Whether `x` is a load that takes `position` along its axis `dim`, and gives zero outside.
bool is_read_along(const Algebra& b, ValueId x, ValueId position, DimId dim);

/// Turns the gradient of what a subscripted read gave into that of what it read.
///
/// An affine subscript is inverted, so the gradient is a gather. A subscript that picks one position for each of the
/// others becomes a comparison, as may one that picks a few. Only the rest need `atomic`, or if the order must be fixed
/// a comparison and a sum.
struct Scatterer {
  Algebra& b;
  Storage& storage;
  DimSet long_dims;  ///< Those that the kernel writes along.
  bool is_deterministic = false;

  Adjoint operator()(Adjoint gradient, Subscripts read) const;
};

}  // namespace tkw::gradient
