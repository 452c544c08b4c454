#pragma once

#include "runtime/sim/machine/cluster.h"

namespace tkw::sim {

/// The simulated device holds this many clusters at once: so few that persistent loops wrap at small sizes.
inline constexpr int kResidentClusters = 2;

/// A joined launch gets many, so that its later stages start beside the earlier ones and a missing wait shows.
inline int resident_clusters(const LaunchShape& shape) { return shape.is_joined ? 24 : kResidentClusters; }

/// Runs every cluster of the launch. If several fail, throws the fault of the first in the grid.
Statistics run_grid(Launch& launch, const Options& options);

}  // namespace tkw::sim
