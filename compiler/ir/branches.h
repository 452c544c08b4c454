#pragma once

#include <functional>

#include "compiler/ir/kernel.h"

namespace tkw::ir {

/// Turns branches into selections and masks: all, or each `If` that `is_wanted`, with those within it. Their loads must
/// still check bounds, and their effects be writes or assertions.
void remove_branches(Kernel& kernel, const std::function<bool(OpId)>& is_wanted = nullptr);

}  // namespace tkw::ir
