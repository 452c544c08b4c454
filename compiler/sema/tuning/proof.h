#pragma once

#include "compiler/sema/tuning/cuts.h"
#include "compiler/sema/tuning/forms.h"

namespace tkw::sema {

/// Whether every write is proved to be the same, rounding aside, wherever `dim` is cut. A write that is subscripted
/// with `group` need only be the same for each share.
bool is_proved(const ir::Kernel& kernel, const TunedCuts& cuts, DimId dim);

/// How a loop folds a `var`: after any steps, that is their terms combined by `combiner`, times `exp(shift)`. The atoms
/// of the shift are arguments of the loop's region.
struct Merge {
  ir::Opcode combiner = ir::Opcode::Add;
  Shift shift;
};

/// What holds wherever a dimension is cut, whether or not a symbol cuts it.
struct Invariance {
  bool of_effects = false;
  bool of_skipped_steps = false;
  std::vector<bool> of_values;
  std::map<ir::ValueId, Merge> merges;  ///< By the results of loops over the dimension.
};

Invariance invariance_along(const ir::Kernel& kernel, DimId dim);

}  // namespace tkw::sema
