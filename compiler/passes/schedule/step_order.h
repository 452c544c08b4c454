#pragma once

#include "compiler/analysis/dependences.h"
#include "compiler/passes/schedule/schedule.h"

namespace tkw::passes {

/// Sets the order of a schedule whose stages are known, so that what one stage waits for runs beside another's work.
void order_stages(const Kernel& kernel, const DependenceGraph& graph, Schedule& schedule);

/// A dependence through memory or a channel that `schedule` would break, if any. Those on values need no check, since
/// whatever uses a late value is late.
std::optional<Dependence> broken_dependence(const DependenceGraph& graph, const Schedule& schedule);

}  // namespace tkw::passes
