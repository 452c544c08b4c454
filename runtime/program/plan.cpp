#include "runtime/program/plan.h"

#include "runtime/launch/overlap.h"
#include "runtime/program/neighbours.h"
#include "runtime/program/workspace.h"

namespace tkw::program {

Binding Plan::binding_in(const Step& step, uint64_t workspace) const {
  return expansion.relocate(step.binding, [&](int temp) { return workspace + placements[temp].offset; });
}

std::vector<Launch> Plan::launches(const std::shared_ptr<Device>& device, uint64_t workspace) const {
  std::vector<Launch> all;
  all.reserve(steps.size());
  for (const Step& step : steps)
    all.push_back(step.code.prepare(device, binding_in(step, workspace), step.neighbourhood));
  return all;
}

std::vector<Callable> callables_of(const std::shared_ptr<const Module>& module) {
  const auto library = std::make_shared<Library>(Library{module->manifest().programs});
  std::map<int, Compiled> code;
  for (const KernelManifest& kernel : module->manifest().kernels) {
    if (!kernel.stage) continue;
    library->kernels[*kernel.stage] = kernel.signature;
    code[*kernel.stage] = {module, &kernel};
  }
  const auto compile = [code](const Stage& stage, const Device& device) { return code.at(stage.kernel).on(device); };
  std::vector<Callable> callables;
  for (int program = 0; program < std::ssize(library->programs); ++program) {
    if (library->programs[program]->is_exported) callables.push_back({library, program, compile});
  }
  return callables;
}

Plan make_plan(const Callable& callable, const Device& device, const Binding& binding) {
  const Definition& definition = callable.definition();
  Plan plan{expand(*callable.library, callable.program, binding)};
  for (int index = 0; index < std::ssize(plan.expansion.stages); ++index) {
    const Stage& stage = plan.expansion.stages[index];
    Compiled code = callable.compile(stage, device);
    // A step that launched nothing could not pass on what the ones round it wait for.
    if (stage.binding.evaluate_integer(choose_variant(*code.kernel, stage.binding).clusters) != 0)
      plan.steps.push_back({std::move(code), stage.binding, index});
  }
  if (callable.join && definition.joining != Joining::Never) callable.join(plan, device, definition.joining);
  if (definition.overlaps) {
    find_independent_steps(plan);
    choose_prefetches(plan, definition.signature, binding);
    mark_streamed_inputs(plan);
  }
  lay_out_workspace(plan);
  return plan;
}

bool conflicts(const Parameter& first, const TensorView& a, const Parameter& second, const TensorView& b) {
  return (first.access != Access::In || second.access != Access::In) && overlap(a, b) != Overlap::No;
}

}  // namespace tkw::program
