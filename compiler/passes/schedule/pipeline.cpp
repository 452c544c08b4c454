// Software pipelining: overlaps the steps of each loop, the innermost first. `stages.h` decides, and `expand` rewrites.
//
// Requires awaits, and the depths of rings. Guarantees the same results for any number of steps, and that no role waits
// for a slot which only it could free.
//
//     loop { %i -> fill %i; early %i; late %i }       becomes     loop 0, 3 { fill }; early 0
//                                                                 loop 1 { early %i; late %i - 1; fill %i + 3 }
//                                                                 late %end - 1

#include <algorithm>

#include "compiler/passes/distribute/team.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/schedule/spread.h"
#include "compiler/passes/schedule/stages.h"

namespace tkw::passes {
namespace {

void check_delay(const Kernel& kernel, const Structure& structure, const Directive& directive) {
  if (directive.kind != Directive::Kind::Delay || amount_of(directive) == 0) return;
  const auto can_be_late = [&](OpId id) {
    const OpId loop = structure.parent(id);
    return kernel[id].results.size() == 1 && kernel[kernel[id].result()].name == directive.names[0] && loop &&
           is_step_loop(kernel[loop]) && kernel[id].regions.empty();
  };
  if (std::ranges::any_of(structure.ops(), can_be_late)) return;
  refuse(directive, "no step of a loop defines `" + directive.names[0] + "`, so it cannot run a step late");
}

/// Gives whether any loop changed.
bool expand_all(Kernel& kernel, const Structure& structure, std::map<OpId, Schedule> schedules) {
  std::erase_if(schedules, [](const auto& entry) { return entry.second.stages.empty(); });
  if (schedules.empty()) return false;
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    if (!schedules.contains(id)) return rewriter.keep(id);
    rewriter.rewrite_region(kernel[id].regions[0]);
    rewriter.replace_results(id, expand(rewriter, structure, id, schedules[id]));
  });
  return true;
}

}  // namespace

void pipeline(Kernel& kernel, Context& context) {
  const Structure before(kernel);
  for (const Directive& directive : kernel.schedule) check_delay(kernel, before, directive);
  const OpId workgroups = workgroup_loop(kernel);
  std::map<int, std::vector<OpId>, std::greater<>> by_depth;
  for (const OpId id : before.ops()) {
    if (kernel[id].code == Opcode::Loop && id != workgroups) by_depth[before.loop_depth(id)].push_back(id);
  }
  bool changed = false;
  for (const auto& [depth, loops] : by_depth) {
    const Structure structure(kernel);
    std::map<OpId, Schedule> schedules;
    for (const OpId loop : loops) schedules[loop] = schedule_steps(kernel, context, structure, loop);
    changed = expand_all(kernel, structure, std::move(schedules)) || changed;
  }
  if (changed) simplify(kernel, context);
  if (!workgroups || workgroup_loop(kernel) != workgroups) return;

  const Structure structure(kernel);
  if (!expand_all(kernel, structure, {{workgroups, schedule_workgroups(kernel, context, structure, workgroups)}}))
    return;
  const BlockId consumers = structure.block(workgroups);
  const OpId steady = *std::ranges::find(kernel[consumers].ops, Opcode::Loop, [&](OpId id) { return kernel[id].code; });
  spread_copy_out(kernel, kernel[steady].regions[0]);
  simplify(kernel, context);
}

}  // namespace tkw::passes
