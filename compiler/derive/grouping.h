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

/// Where some results keep a dimension and the others only reduce it away, each workgroup takes a run of it. It writes
/// the first kind and its share of the reductions, so that the operands are read once. A second kernel merges those.
///
///     dx = f(x);              becomes     dx[M: @M_RUN * r + @M_IN_RUN] = f(…);  t = sum(g(…), M_IN_RUN);
///     dw = sum(g(x), M);      and         dw = sum(t, M_RUN);
std::optional<Staging> by_shares(const Kernel& graph, std::span<const OpId> effects);

}  // namespace tkw::derive
