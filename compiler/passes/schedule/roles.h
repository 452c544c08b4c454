#pragma once

#include <functional>

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Drops the effects under `block` that are another role's. What only those needed is then dead.
void keep_effects(Kernel& kernel, BlockId block, const std::function<bool(const Op&)>& performs);

/// Gives `roles` a further region: a copy of `whole`, with just those effects.
void add_role(Builder& builder, OpId roles, BlockId whole, const std::function<bool(const Op&)>& performs);

}  // namespace tkw::passes
