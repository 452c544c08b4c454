#pragma once

#include "compiler/ir/kernel.h"
#include "compiler/symbolic/expr.h"

namespace tkw::ir {

// What `TensorFacts::mappable` says of a tensor's extents and of its strides.
inline constexpr symbolic::Range kMappableExtent = {1, (int64_t{1} << 31) - 1};
inline constexpr symbolic::Range kMappableStride = {0, (int64_t{1} << 36) - 1};

/// Whether `mappable` also says that the tensor's rows end on a multiple of 16 bytes. A TMA store clips only to those,
/// so this is asked of each tensor that one might write.
bool has_whole_rows_if_mappable(const Kernel& kernel, ParamId tensor);

}  // namespace tkw::ir
