#include "compiler/infer/thin.h"

#include <algorithm>

#include "compiler/infer/accesses.h"

namespace tkw::infer {
namespace {

int count_uses(const Formula& formula, const Formula& symbol) {
  int uses = formula == symbol ? 1 : 0;
  for (const Formula& operand : formula.operands) uses += count_uses(operand, symbol);
  return uses;
}

bool only_cuts(const Kernel& kernel, DimId id) {
  const Formula& symbol = kernel[id].split_by.value();
  int uses = 0;
  for (const Dim& dim : kernel.dims) {
    if (dim.twin_of == id) return false;
    for (const std::optional<Formula>& formula : {dim.extent, dim.split_by, dim.split_into, dim.step_by, dim.wave_by})
      uses += formula ? count_uses(*formula, symbol) : 0;
  }
  for (const std::vector<Condition>* conditions : {&kernel.requirements, &kernel.assumptions}) {
    for (const Condition& condition : *conditions) uses += count_uses(condition.formula, symbol);
  }
  bool multiplies = false;
  walk(kernel, kernel.body, [&](OpId op) {
    const Attributes& attributes = kernel[op].attributes;
    if (kernel[op].code == Opcode::Symbol && attributes.symbol.index == symbol.index) ++uses;
    if (kernel[op].code == Opcode::Group && attributes.dims[0] == id) ++uses;
    if (kernel[op].code == Opcode::Mma) multiplies = multiplies || span_of(kernel, kernel[op]).contains(id);
  });
  return uses == 1 && multiplies;
}

}  // namespace

std::vector<DimId> thinnable_dims(const Kernel& kernel, const Knowledge& known) {
  std::vector<DimId> dims;
  if (!knows_any_tensor(kernel, known)) return dims;
  for (const DimId id : kernel.grid) {
    const Dim& dim = kernel[id];
    if (dim.split_by && dim.split_by->kind == Formula::Kind::Symbol && !dim.stepped && !dim.wave_by &&
        only_cuts(kernel, id))
      dims.push_back(id);
  }
  return dims;
}

}  // namespace tkw::infer
