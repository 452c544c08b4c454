#include "compiler/gradient/derivative.h"

#include <utility>

#include "compiler/gradient/calls.h"
#include "compiler/gradient/kernel_reversal.h"
#include "compiler/gradient/program_reversal.h"
#include "compiler/gradient/program_tangents.h"
#include "compiler/gradient/recurrence.h"
#include "compiler/gradient/recurrence_tangents.h"
#include "compiler/gradient/tangents.h"
#include "compiler/ir/symbols.h"

namespace tkw::gradient {
namespace {

/// What `derive` makes of a kernel that can be unrolled. If that is refused, a call for each step may still do.
template <typename Result, typename Derive>
std::optional<Result> by_unrolling(source::Unit& unit, Callee source, const Derive& derive) {
  try {
    std::optional<Unrolled> unrolled = source.is_program() ? std::nullopt : unroll(unit.kernels[source.index]);
    if (unrolled) return derive(std::move(*unrolled));
  } catch (const Refusal&) {
    if (!step_by_step(unit, source.index)) throw;
  }
  return std::nullopt;
}

}  // namespace

Signature signature_of(const source::Unit& unit, Callee callee) {
  if (callee.is_program()) return unit.programs[callee.index].signature;
  const Kernel& kernel = unit.kernels[callee.index];
  return ir::signature_of(kernel, ir::first_of_each(kernel));
}

Reversal reverse(source::Unit& unit, Callee source, const ReverseTask& task, const Sources& sources) {
  const auto with_sweeps = [&](Unrolled each) { return reverse_recurrence(unit, source.index, std::move(each), task); };
  if (std::optional<Reversal> reversal = by_unrolling<Reversal>(unit, source, with_sweeps)) return std::move(*reversal);
  const std::optional<Callee> program = source.is_program() ? source : step_by_step(unit, source.index);
  if (!program) return reverse_kernel(unit, source.index, task);
  Reversal reversal = reverse_program(unit, program->index, task, sources);
  reversal.forward = source;
  return reversal;
}

Callee tangent(source::Unit& unit, Callee source, const std::set<int>& wrt, const Sources& sources) {
  std::set<ParamId> params;
  for (const int index : wrt) params.emplace(index);
  const auto with_sweeps = [&](Unrolled each) { return tangent_of_recurrence(unit, std::move(each), params); };
  if (const std::optional<Callee> callee = by_unrolling<Callee>(unit, source, with_sweeps)) return *callee;
  if (const std::optional<Callee> program = source.is_program() ? source : step_by_step(unit, source.index))
    return tangent_of_program(unit, program->index, wrt, sources);
  return add_to(unit, tangent_of(unit.kernels[source.index], params));
}

}  // namespace tkw::gradient
