#pragma once

#include <map>
#include <optional>

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// The positions at which a subscript has a given value.
///
///     @H == 2 * @P + @R       has       @P = (@H - @R) / 2, for each @R at which that is whole and within P
///     @K == @H / 4            has       @H = 4 * @K + @G, for each @G of a new dimension of extent 4
struct Inversion {
  std::map<DimId, ValueId> positions;
  DimId leading;            ///< The one of those that may be out of its range, if any.
  bool is_natural = false;  ///< It cannot be negative.
  ValueId condition;        ///< What else must hold, if anything.
  DimSet added;
};

/// Solves `index == @target` for some of the dimensions `free`. Of several that would do, it takes one of `long_dims`,
/// so that what is left to sum over is short. A new dimension is none of `in_use`.
std::optional<Inversion> invert(Algebra& b, ValueId index, DimId target, DimSet free, DimSet long_dims, DimSet in_use);

}  // namespace tkw::gradient
