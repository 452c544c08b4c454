#pragma once

#include <vector>

#include "compiler/analysis/indexing.h"

/// Which elements a thread fetches for a `Load`, and with which instructions.
///
/// Several of its registers may hold one element, as with a block's scale or a sliding window. It fetches that once.
/// With `x[L: @L + @R - 3]`, 8 of `L` and 4 of `R`, its 32 registers hold the 11 elements from -3 to 7, which arrive as
/// aligned vectors of 1, 2 and 8.
namespace tkw::analysis {

/// The longest aligned runs along each dimension throughout which a load gives one element.
PerDim repeats_of(const Kernel& kernel, Indexing& indexing, const Op& load);
/// The pairs among `order` along which a load meets the same elements under the same mask. Later dimensions slide onto
/// earlier ones.
std::vector<Slide> slides_of(const Kernel& kernel, Indexing& indexing, const Op& load, std::span<const DimId> order);

struct LoadVectors {
  /// The registers that each instruction fills, in the order of memory.
  std::vector<std::vector<int>> vectors;
  /// For each register, the one of those that holds its element.
  std::vector<int> sources;
};
/// As the load's `transfer` has it.
LoadVectors vectors_of(const Op& load);

/// How many of a thread's registers each element that it loads fills, at least.
int copies_per_element(const Op& access);

}  // namespace tkw::analysis
