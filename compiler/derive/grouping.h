#pragma once

#include <optional>

#include "compiler/derive/staging.h"

namespace tkw::derive {

/// Where each run of `g` positions along a dimension reads the same operand of a product, as heads that share their
/// keys do, this gives the runs and the positions within them a dimension each. The second can then join a side of the
/// product.
///
///     dot(q, k[HK: @H / g], D)     becomes     dot(q[H: @H_RUN * g + @H_IN_RUN], k[HK: @H_RUN], D)
std::optional<Staging> by_runs(const Kernel& graph);

}  // namespace tkw::derive
