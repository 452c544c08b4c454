#pragma once

#include "compiler/analysis/products.h"

/// Where the tiles of a product lie in tensor memory. A row of an instruction is a lane, and all else is columns.
namespace tkw::analysis {

inline bool uses_tensor_memory(const Kernel& kernel) { return any_op(kernel, in_tensor_memory); }

/// The result of `product` or its A operand, as a tile in tensor memory.
Value tensor_tile(const Kernel& kernel, const Op& product, Fragment which);

/// The block scales of A or B. A cell has four of a row, and each 32 rows have a column.
Value tensor_scales(const Kernel& kernel, const Op& product, int side);

/// The 32-bit columns that such a tile takes.
int columns_of(const Value& tile);

}  // namespace tkw::analysis
