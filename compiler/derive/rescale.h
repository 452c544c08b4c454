#pragma once

#include <map>

#include "compiler/derive/folds.h"
#include "compiler/ir/builder.h"

namespace tkw::derive {

/// A sum whose terms subtract a maximum over the same dimensions, so that a running maximum will do: the sum is
/// repaired whenever that grows.
struct Rescaling {
  OpId top;      ///< The maximum.
  ValueId base;  ///< What the terms subtract: `base_of` that maximum.
  /// `Exp` or `Exp2` if each term is a multiple of that function of the difference. `Sub` if it is the difference.
  Opcode power = Opcode::Exp;
  ValueId factor;  ///< If there is one, this positive scalar multiplies the difference in the exponent.
  ValueId mask;    ///< If there is one, the terms are 0 where it is false.
  ValueId count;   ///< A fold that counts the other terms. Only a masked sum or one of differences has it.
  OpId joins;      ///< An earlier product to which this one is only added, so that one accumulator can hold both.
};

/// Rewrites such sums over stepped dimensions so that nothing else in their terms needs the maximum, and gives them.
/// The graph means the same afterwards, but for rounding. `ranks` learns of the bases.
///
///     sum(exp(x - top) / total * v)      becomes      sum(exp(x - base) * v) * exp(top - top) / total
///
/// The last exponential is 1, or NaN where all of `x` is minus infinity, as in the source.
/// Factors leave only a sum that has such weights, all at most 1. Elsewhere they may be what keeps it in range.
std::map<OpId, Rescaling> rescale_sums(Kernel& graph, DimSet stepped, Ranks& ranks);

/// The maximum, or 0 in place of minus infinity, so that terms before the first finite one are 0 and not NaN.
ValueId base_of(ir::Builder& b, ValueId top);

}  // namespace tkw::derive
