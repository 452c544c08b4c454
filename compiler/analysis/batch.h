#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "compiler/ir/kernel.h"

/// What `invariant` hides from every decision, so that one plan serves any batch.
namespace tkw::analysis {

/// Those that the source calls `invariant`.
DimSet invariant_dims(const ir::Kernel& kernel);

/// The dimensions whose extents come and go with the batch: the invariant ones, those defined from them, and the axes
/// of storage that a position along them only subscripts, such as the tokens of a packed batch.
DimSet batch_dims(const ir::Kernel& kernel);

/// What plans take each of those extents to be: large, or else the most that the kernel's assumptions allow.
std::map<DimId, int64_t> nominal_extents(const ir::Kernel& kernel);

/// `extents`, with the nominal ones in place of those of the batch.
std::vector<int64_t> without_batch(const ir::Kernel& kernel, std::span<const int64_t> extents);

}  // namespace tkw::analysis
