#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "compiler/gradient/storage.h"

/// The derivatives of a `ReduceWith` or a `ScanWith`, which are such operations themselves.
namespace tkw::gradient {

/// Those of its floats. The function that takes tangents along with its tuples is associative too.
std::map<ValueId, ValueId> tangents_with_function(Algebra& b, const Op& op,
                                                  const std::function<ValueId(ValueId)>& tangent_of);

struct OperandGradient {
  ValueId operand;
  ValueId gradient;
  DimSet tile;  ///< It is still to be summed over those of these that the operand lacks.
};

/// From that of each result, which may be missing. The gradient of the running total obeys a linear recurrence from the
/// far end, and that is a scan of affine maps.
std::vector<OperandGradient> gradients_with_function(Algebra& b, Storage& storage, const Op& op,
                                                     std::span<const ValueId> gradients);

}  // namespace tkw::gradient
