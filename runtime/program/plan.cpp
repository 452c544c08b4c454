#include "runtime/program/plan.h"

#include <set>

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
  for (const Step& step : steps) {
    all.push_back(step.items.empty() ? step.code.prepare(device, binding_in(step, workspace), step.neighbourhood)
                                     : step.code.module->prepare(device, *step.code.kernel, step.items));
  }
  return all;
}

std::string Plan::text() const {
  std::string all;
  std::set<const Module*> seen;
  for (const Step& step : steps) {
    if (seen.insert(step.code.module.get()).second) all += step.code.module->text();
  }
  return all;
}

Compile compile_as(Compiled code) {
  return [code = std::move(code)](const Stage& stage, Expansion&, const Device& device) {
    return std::vector<Step>{{code.on(device), stage.binding}};
  };
}

std::vector<Callable> callables_of(const std::shared_ptr<const Module>& module) {
  const auto library = std::make_shared<Library>(Library{module->manifest().programs});
  std::map<int, Compile> code;
  for (const KernelManifest& kernel : module->manifest().kernels) {
    if (!kernel.stage) continue;
    library->kernels[*kernel.stage] = kernel.signature;
    code[*kernel.stage] = compile_as({module, &kernel});
  }
  const auto compile = [code](const Stage& stage, Expansion& expansion, const Device& device) {
    return code.at(stage.kernel)(stage, expansion, device);
  };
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
    for (Step& step : callable.compile(plan.expansion.stages[index], plan.expansion, device)) {
      step.first_stage = index;
      // A step that launched nothing could not pass on what the ones round it wait for.
      if (step.binding.evaluate_integer(choose_variant(*step.code.kernel, step.binding).clusters) != 0)
        plan.steps.push_back(std::move(step));
    }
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

Plan make_plan(const Compile& compile, const Device& device, Binding binding) {
  Plan plan;
  const Stage& stage = plan.expansion.stages.emplace_back(Stage{.binding = std::move(binding)});
  plan.steps = compile(stage, plan.expansion, device);
  if (!plan.expansion.temps.empty()) lay_out_workspace(plan);
  return plan;
}

bool conflicts(const Parameter& first, const TensorView& a, const Parameter& second, const TensorView& b) {
  return (first.access != Access::In || second.access != Access::In) && overlap(a, b) != Overlap::No;
}

}  // namespace tkw::program
