#pragma once

#include "compiler/passes/schedule/schedule.h"

namespace tkw::passes {

/// Gives each operation of a loop its stage and its place, by the schedule's directives or else by what pays. To await
/// a running sum a step late, it makes the loop carry that in flight.
Schedule schedule_steps(Kernel& kernel, Context& context, const Structure& structure, OpId loop);

/// The same for the loop over a persistent block's workgroups. The only late stage is a copy out, right before a loop
/// that can send it piece by piece.
Schedule schedule_workgroups(const Kernel& kernel, Context& context, const Structure& structure, OpId loop);

/// Whether the threads of `loop` have time to spare: each step ends with a product still running, and none copies out.
bool only_waits_for_products(const Kernel& kernel, OpId loop);

}  // namespace tkw::passes
