#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// The accesses to a tensor may take parts of one axis that never meet, as for halves or for pairs:
///
///     x[D: @P] and x[D: P + @P]              x[D: 2 * @P] and x[D: 2 * @P + 1]
///
/// Each part then has its gradient at its own positions, with no subscript to invert and no condition.
struct Partition {
  size_t axis = 0;
  /// The subscript of each part. The same for those of the rest of the axis, which no access takes.
  std::vector<ValueId> parts;
  std::vector<ValueId> rest;
  /// The number of the part that each access takes.
  std::map<OpId, size_t> places;
};

/// There is none unless `accesses`, which are all to one tensor, take several parts, and its other axes in place.
std::optional<Partition> partition_of(Algebra& b, std::span<const OpId> accesses);

}  // namespace tkw::gradient
