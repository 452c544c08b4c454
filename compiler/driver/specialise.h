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

  ir::Facts facts_met(const Binding& binding) const;

 private:
  const ir::Kernel& kernel_;
  symbolic::Range mappable_extents_;
  std::vector<int> row_units_;                   ///< For each parameter,
  std::vector<std::vector<ir::ParamId>> apart_;  ///< as is this.
  DimSet whole_;  ///< The dimensions that tiles hold all of, so that their extents are compiled in.
};

}  // namespace tkw
