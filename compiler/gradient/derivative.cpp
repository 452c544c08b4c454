#include "compiler/gradient/derivative.h"

#include "compiler/gradient/calls.h"
#include "compiler/gradient/kernel_reversal.h"
#include "compiler/gradient/program_reversal.h"
#include "compiler/gradient/program_tangents.h"
#include "compiler/gradient/recurrence.h"
#include "compiler/gradient/tangents.h"
#include "compiler/ir/symbols.h"

namespace tkw::gradient {

Signature signature_of(const source::Unit& unit, Callee callee) {
  if (callee.is_program()) return unit.programs[callee.index].signature;
  const Kernel& kernel = unit.kernels[callee.index];
  return ir::signature_of(kernel, ir::first_of_each(kernel));
}

Reversal reverse(source::Unit& unit, Callee source, const ReverseTask& task, const Sources& sources) {
  const std::optional<Callee> program = source.is_program() ? source : step_by_step(unit, source.index);
  if (!program) return reverse_kernel(unit, source.index, task);
  Reversal reversal = reverse_program(unit, program->index, task, sources);
  reversal.forward = source;
  return reversal;
}

Callee tangent(source::Unit& unit, Callee source, const std::set<int>& wrt, const Sources& sources) {
  if (const std::optional<Callee> program = source.is_program() ? source : step_by_step(unit, source.index))
    return tangent_of_program(unit, program->index, wrt, sources);
  std::set<ParamId> params;
  for (const int index : wrt) params.emplace(index);
  return add_to(unit, tangent_of(unit.kernels[source.index], params));
}

}  // namespace tkw::gradient
