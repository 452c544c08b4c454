#pragma once

#include "compiler/analysis/ragged_grid.h"
#include "compiler/passes/context.h"

namespace tkw::passes {

/// How workgroups are handed to blocks.
struct GridPlan {
  DimId clustered;  ///< Neighbours along it form a cluster, of `Team::neighbours` or a divisor that suits their count.
  bool overhangs = false;  ///< The last cluster may have workgroups past the extent, which do nothing.
  DimId banded;            ///< Tiles go out in bands this many clusters wide along it, each running along `across`.
  DimId across;
  int band = 1;
  DimSet reversed;
  /// Work grows or shrinks along it, so a resident block takes workgroups in pairs, one from each end.
  DimId folded;
  /// Where workgroups past a ragged end would do nothing, only the others are handed out.
  std::optional<RaggedGrid> live;
};

/// Also sets the team's `neighbours` and `persistent`, and marks the copies that multicast.
GridPlan plan_grid(Kernel& kernel, Context& context);

}  // namespace tkw::passes
