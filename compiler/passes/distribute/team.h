#pragma once

#include "compiler/analysis/windows.h"
#include "compiler/passes/context.h"

namespace tkw::passes {

/// Chooses the waves and blocks of a workgroup that has no matrix instruction, given its largest tile.
void size_team(Kernel& kernel, Context& context, DimSet largest, const Windows& windows);

/// How much of each of `dims` a wave should own, by the `wave` directive about `name`, or else by the constraints.
PerDim wave_shares(const Kernel& kernel, DimSet dims, std::string_view name);

/// After `roles`: the loop that hands workgroups to the waves that compute, if it is just one.
OpId workgroup_loop(const Kernel& kernel);

}  // namespace tkw::passes
