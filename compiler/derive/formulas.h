#pragma once

#include <initializer_list>
#include <optional>

#include "compiler/ir/kernel.h"

namespace tkw::derive {

/// The formula of an `i64` that a few of the operations `allowed` make from constants and from extents that are not
/// ragged. Those may be `Scalar`, for parameters that are integers, and `Add`, `Sub`, `Mul`, `Div`, `CeilDiv`, `Min`
/// and `Max`.
std::optional<Formula> formula_of(const ir::Kernel& kernel, ir::ValueId value,
                                  std::initializer_list<ir::Opcode> allowed, int depth = 6);

}  // namespace tkw::derive
