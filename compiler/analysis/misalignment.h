#pragma once

#include <map>

#include "compiler/analysis/tiles.h"

namespace tkw::analysis {

/// Below this, the vectors at the two ends of a row cost more than the others save.
inline constexpr int kShortestShiftedRow = 256;

/// How far into an aligned vector a workgroup's row starts:
/// `(residue + Σ coefficient · the first position along a dimension) % period`.
struct Misalignment {
  int period = 1;
  int residue = 0;
  std::map<DimId, int> coefficients;
  DimId packed;  ///< If any, its coefficient is the extent of the row.
};

/// The whole dimensions whose rows are long, not aligned, and equally far off throughout a workgroup.
/// It reads the kernel as sema left it.
std::map<DimId, Misalignment> find_misalignments(const Kernel& kernel, const LaunchFacts& known);

}  // namespace tkw::analysis
