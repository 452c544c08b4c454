#pragma once

#include "compiler/symbolic/expr.h"

namespace tkw::ir {

// What `TensorFacts::mappable` says of a tensor's extents and of its strides.
inline constexpr symbolic::Range kMappableExtent = {1, (int64_t{1} << 31) - 1};
inline constexpr symbolic::Range kMappableStride = {0, (int64_t{1} << 36) - 1};

}  // namespace tkw::ir
