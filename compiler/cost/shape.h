#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "compiler/analysis/launch_facts.h"

namespace tkw::cost {

/// The launch that estimates are of. Code never relies on it.
struct Shape {
  std::vector<int64_t> extents;  ///< For each dimension that the source declares; of a ragged one, its limit.
  /// It only stands for large launches, so how its workgroups happen to fill the GPU means nothing.
  bool typical = false;
  int multiprocessors = 0;  ///< If not those of the target's usual card.
};

/// A shape with the extents in `given` and the static ones. The others are such that the largest tensor has some
/// millions of elements.
Shape complete_shape(const ir::Kernel& kernel, const analysis::LaunchFacts& known,
                     const std::map<DimId, int64_t>& given);

/// The value of a formula without symbols. A scalar parameter has its default, else the extent that it gives a
/// dimension, else a small value.
int64_t evaluate(const ir::Kernel& kernel, const Formula& formula, const Shape& shape);

/// The extents that round up to one number of `bits` significant bits.
struct ExtentClass {
  int64_t least = 0;
  int64_t most = 0;

  bool operator==(const ExtentClass&) const = default;
};
ExtentClass class_of(int64_t extent, int bits);

}  // namespace tkw::cost
