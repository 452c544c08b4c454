#pragma once

#include <set>
#include <vector>

#include "compiler/gradient/storage.h"

namespace tkw::gradient {

/// Writes that one kernel does.
struct Stage {
  std::vector<OpId> effects;
  std::vector<ValueId> values;  ///< All that it computes or reads, each after its operands.
  std::set<ParamId> tensors;    ///< The parameters that it uses, scalars included.
};

/// Shares the writes of a backward graph, and those of the temps that they need, among kernels, in the order to run.
///
/// Workgroups can share only the dimensions that all writes of a kernel have and that none of its folds cross. So
/// writes go together only if one of them loses none of those, and a fold goes through a temp if several workgroups
/// would each have to do it.
std::vector<Stage> plan_stages(Algebra& b, Storage& storage, const std::vector<OpId>& results);

}  // namespace tkw::gradient
