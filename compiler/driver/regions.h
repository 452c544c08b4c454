#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/driver/record.h"
#include "compiler/ir/kernel.h"

namespace tkw {

/// Of the sizes to plan for.
inline constexpr size_t kMostCombinations = 256;

/// The shapes that one shape stands for.
struct Region {
  std::map<DimId, int64_t> extents;  ///< Of that shape.
  Formula condition;                 ///< Holds of them all.
};

/// One for each combination of `sizes`, the largest last. Together they hold every shape: each extent goes with the
/// size nearest to it by ratio. Names that the kernel lacks are left out. Throws `Error` if there are too many.
std::vector<Region> regions_around(const ir::Kernel& kernel, const std::map<std::string, std::vector<int64_t>>& sizes);

/// The class of an entry's shape. Nothing if the kernel lacks one of its dimensions.
std::optional<Region> region_of(const ir::Kernel& kernel, const Tuned& entry);

DimId find_dim(const ir::Kernel& kernel, std::string_view name);

Formula any_of(const std::vector<Formula>& conditions);
Formula all_of(const std::vector<Formula>& conditions);

}  // namespace tkw
