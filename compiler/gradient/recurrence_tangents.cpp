#include "compiler/gradient/recurrence_tangents.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "compiler/gradient/calls.h"
#include "compiler/gradient/extraction.h"
#include "compiler/gradient/sweeps.h"
#include "compiler/gradient/tangents.h"

namespace tkw::gradient {

Callee tangent_of_recurrence(source::Unit& unit, Unrolled unrolled, std::set<ParamId> wrt) {
  std::vector<Unrolled::State> states = unrolled.vary(wrt);
  Kernel graph = unrolled.graph;
  const std::map<ParamId, ParamId> tangents = add_tangents(graph, wrt);
  for (Unrolled::State& state : states) {
    state = {"d_" + state.name, tangents.at(state.first), tangents.at(state.before), tangents.at(state.after),
             tangents.at(state.last)};
  }
  states.insert(states.begin(), unrolled.states.begin(), unrolled.states.end());
  Sweeps sweeps;
  for (const auto& [name, first, before, after, last] : states) {
    sweeps.tapes[before] = add_tape(graph, before, name + "_tape", graph[before].element);
    sweeps.carries.push_back({before, stored_to(graph, first), stored_to(graph, after), sweeps.tapes.at(before), last});
  }
  const std::map<ParamId, ParamId> tapes = std::exchange(sweeps.tapes, {});

  std::vector<ParamId> own;
  std::set<ParamId> written;
  for (ParamId param(0); param.index < unrolled.own; ++param.index) {
    own.push_back(param);
    if (tangents.contains(param)) unrolled.add_like(own.emplace_back(tangents.at(param)), param);
  }
  std::ranges::copy_if(own, std::inserter(written, written.end()),
                       [&](ParamId id) { return graph[id].access != Access::In; });
  const Kernel outside = unrolled.with_true_axes(graph);

  Kernel steps = graph;
  read_tapes(steps, tapes);
  std::vector<OpId> effects = steps[steps.body].ops;
  std::erase_if(effects, [&](OpId id) {
    const Op& op = steps[id];
    return !ir::has_effect(op) || (op.attributes.param && !written.contains(op.attributes.param));
  });
  Algebra b(steps);
  const Storage storage(b);
  const Work work = work_of(steps, storage, std::move(effects));
  Heading kernel = heading_of(outside, work.tensors, written, dims_used_by(steps, work), own, /*sizes_results=*/false);
  kernel.kernel.name = graph.name + "_tangent_steps";
  extract(steps, storage, work, kernel);

  std::set<ParamId> needed = work.tensors;
  std::vector<Heading> kernels = write_sweeps(unrolled, graph, sweeps, own, needed);
  // A sweep may take a result for its extents, and nothing has written that yet.
  for (Heading& sweep : kernels) {
    for (const auto& [param, its] : sweep.params) {
      if (!written.contains(param) || graph[param].access != Access::Out) continue;
      sweep.kernel.params[its].declared.access = Access::Out;
      sweep.kernel.params[its].declared.overwritten = false;
    }
  }
  kernels.push_back(std::move(kernel));
  DimSet dims;
  for (const ParamId tensor : needed) dims |= dims_of(outside[tensor]);
  Heading entry = heading_of(outside, {own.begin(), own.end()}, written, dims, own, /*sizes_results=*/false);
  entry.kernel.name = graph.name + "_tangent";
  program::Definition program{.signature = ir::signature_of(entry.kernel, {})};
  Caller caller(graph, entry, program);
  for (Heading& each : kernels) caller.call(std::move(each), program.body, unit);
  return add_to(unit, std::move(program));
}

}  // namespace tkw::gradient
