#pragma once

#include <map>
#include <optional>

#include "compiler/infer/dependence.h"

namespace tkw::infer {

/// The workgroups that run, where ragged dimensions are split.
struct LiveTiles {
  OpId guard;                        ///< The `If` that holds all their effects.
  std::map<DimId, ValueId> extents;  ///< Of those dimensions.
  DimSet outer;                      ///< The grid's dimensions that the extents depend on.
};

std::optional<LiveTiles> find_live_tiles(const Kernel& kernel, const Knowledge& known, GridDependence& dependence);

/// The positions of `dim` that each workgroup takes.
int64_t share_of(const Kernel& kernel, DimId dim);

}  // namespace tkw::infer
