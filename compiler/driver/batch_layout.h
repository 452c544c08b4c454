#pragma once

#include <vector>

#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"

/// Variants differ in the order of their sums, so all the batches of an `invariant` kernel must take the same one. But
/// the strides and the address of a single row do not show how a larger batch would lie. So the facts of a tensor with
/// a batch dimension follow from the length of its rows alone, and a launch that does not meet them is refused.
namespace tkw {

/// Whether it is a tensor with an axis in `batch`, which `analysis::batch_dims` gives.
bool is_batched(const Parameter& tensor, DimSet batch);

/// The extents of its rows for which such a tensor is aligned, if there are any.
std::optional<ir::ExtentClass> aligned_rows(const Parameter& tensor, DimSet batch);

/// What a launch must meet, whatever its variant.
std::vector<Formula> batch_conditions(const ir::Kernel& kernel);

}  // namespace tkw
