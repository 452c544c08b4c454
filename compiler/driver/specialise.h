#pragma once

#include <vector>

#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"
#include "compiler/symbolic/expr.h"
#include "runtime/launch/binding.h"

namespace tkw {

/// What is compiled when the arguments are not known: a variant for dense, aligned tensors, perhaps one for packed
/// rows of a static length, then one for any.
std::vector<ir::Facts> facts_ahead_of_time(const ir::Kernel& kernel);

/// Picks the facts of a launch that are worth compiling for. Most sizes share theirs, so that they rarely recompile.
class Specialiser {
 public:
  explicit Specialiser(const ir::Kernel& kernel);

  /// With a class for the extent of a whole dimension, where one may stand for it.
  ir::Facts facts_met(const Binding& binding) const { return facts_met(binding, classed_); }
  /// With the very extent of each. The tiles may be smaller, so these may fit where the others do not.
  ir::Facts exact_facts_met(const Binding& binding) const { return facts_met(binding, {}); }

 private:
  ir::Facts facts_met(const Binding& binding, DimSet classed) const;

  const ir::Kernel& kernel_;
  symbolic::Range mappable_extents_;
  std::vector<int> row_units_;                   ///< For each parameter,
  std::vector<std::vector<ir::ParamId>> apart_;  ///< as is this.
  DimSet whole_;    ///< The dimensions that tiles hold all of, so that their extents are compiled in.
  DimSet classed_;  ///< Those of them for which a class of extents will do.
  DimSet batch_;    ///< See `analysis::batch_dims`.
};

}  // namespace tkw
