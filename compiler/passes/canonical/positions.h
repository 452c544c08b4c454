#pragma once

#include <map>

#include "compiler/analysis/misalignment.h"
#include "compiler/passes/context.h"

namespace tkw::passes {

/// Builds the arithmetic that the constraints imply: where the tile in hand lies along each dimension, and which of
/// its coordinates are present. A twin follows its original. All values are i64 or booleans.
class Positions {
 public:
  /// Widens the tiles of misaligned rows.
  Positions(Builder& builder, const LaunchFacts& known);

  /// The same for all dimensions that are declared to have each other's extent.
  DimId as_long_as(DimId dim) const;
  ValueId extent(DimId dim);
  /// The position of coordinate 0.
  ValueId origin(DimId dim);
  ValueId position(DimId dim);
  /// The coordinate of the last position that is present, along a dimension that is not whole.
  ValueId last_coordinate(DimId dim);
  /// How many steps a loop over `dim` takes in this workgroup.
  ValueId steps(DimId dim);

  /// The coordinates of `dims` that are present. For `checked` dimensions, those past the extent need not be excluded.
  ValueId present(DimSet dims, DimSet checked = {});
  /// Whether `position` is within the dimension and this workgroup's share of it.
  ValueId exists(DimId dim, ValueId position);

  /// Sets the extent of a ragged dimension, and returns whether this workgroup runs.
  ValueId set_extent(DimId dim, ValueId extent);
  void set_step(DimId dim, ValueId step);

 private:
  ValueId share_size(DimId dim);
  ValueId share_begin(DimId dim);
  ValueId share_end(DimId dim);
  ValueId end_of(DimId dim);
  int64_t step_size(DimId dim) const;
  bool ends_mid_step(DimId dim) const;

  Builder& b_;
  const Kernel& kernel_;
  const LaunchFacts& known_;
  std::map<DimId, Misalignment> misaligned_;
  std::map<DimId, ValueId> ragged_extents_;
  std::map<DimId, ValueId> steps_;
};

}  // namespace tkw::passes
