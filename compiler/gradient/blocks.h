#pragma once

#include <vector>

#include "compiler/gradient/algebra.h"

/// For writing a stage of an unrolled recurrence, whose tensors have their true axes again. See `unrolling.h`.
namespace tkw::gradient {

/// Makes the operands of an access to `parted`, which `graph` has, those of one to `tensor`. So `x[STEP: s, I: i]`
/// becomes `x[L: s * I + i]`.
void join_axes(Algebra& b, const Kernel& graph, const Parameter& parted, const Parameter& tensor,
               std::vector<ValueId>& operands);

/// Takes out of the operands of a `Select` or a write the masks of a last step that the tensor's bounds already see to.
/// TMA can then move it.
void drop_bounds(Algebra& b, Opcode code, ParamId tensor, std::vector<ValueId>& operands);

}  // namespace tkw::gradient
