#pragma once

#include "compiler/cost/costs.h"
#include "compiler/cost/estimate.h"
#include "compiler/cost/tally.h"

namespace tkw::cost {

/// The cost model. A launch is a series of rounds, in each of which every multiprocessor runs as many blocks as it
/// holds. A round lasts as long as the slowest of one block's chain of steps, a multiprocessor's busiest unit, the L2,
/// global memory and the power budget.
Estimate estimate(const Tally& tally, const Shape& shape, const Target& target, const Costs& costs);

}  // namespace tkw::cost
