#pragma once

#include <vector>

#include "compiler/gradient/work.h"

namespace tkw::gradient {

/// Shares the writes of a backward graph, and those of the temps that they need, among kernels, in the order to run.
///
/// Workgroups can share only the dimensions that all writes of a kernel have and that none of its folds cross. So
/// writes go together only if one of them loses none of those, and a fold goes through a temp if several workgroups
/// would each have to do it. If sums may be added `in_any_order`, a stage may also take in a guest; see `guests.h`.
std::vector<Stage> plan_stages(Algebra& b, Storage& storage, const std::vector<OpId>& results,
                               bool in_any_order = false);

}  // namespace tkw::gradient
