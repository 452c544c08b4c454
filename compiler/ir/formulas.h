#pragma once

#include "compiler/support/dim_set.h"
#include "runtime/module/formula.h"

namespace tkw::ir {

/// The dimensions whose extents a formula mentions.
inline DimSet extents_in(const Formula& formula) {
  DimSet dims;
  if (formula.kind == Formula::Kind::Extent) dims.insert(DimId(formula.index));
  for (const Formula& operand : formula.operands) dims |= extents_in(operand);
  return dims;
}

}  // namespace tkw::ir
