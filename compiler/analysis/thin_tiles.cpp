#include "compiler/analysis/thin_tiles.h"

#include <algorithm>

#include "compiler/analysis/accesses.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/structure.h"

namespace tkw::analysis {
namespace {

int count_uses(const Formula& formula, const Formula& symbol) {
  int uses = formula == symbol ? 1 : 0;
  for (const Formula& operand : formula.operands) uses += count_uses(operand, symbol);
  return uses;
}

/// Whether what `op` does depends on how the tiles of `id` are cut.
bool sees_tiles(const Kernel& kernel, const Op& op, DimId id) {
  if (is_access(op.code)) return op.code != Opcode::Load && !span_of(kernel, op).contains(id);
  if (op.code == Opcode::Mma) return span_of(kernel, op).contains(id) && !kernel.type(op.result()).dims.contains(id);
  const bool across = op.code == Opcode::Group || is_across_tile(op.code);
  return across && std::ranges::count(op.attributes.dims, id) > 0;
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
    if (sees_tiles(kernel, kernel[op], id)) ++uses;
    if (kernel[op].code == Opcode::Mma) multiplies = multiplies || span_of(kernel, kernel[op]).contains(id);
  });
  return uses == 1 && multiplies;
}

}  // namespace

std::vector<DimId> separable_dims(const Kernel& kernel) {
  constexpr int64_t kLongRow = 1024;
  const Structure structure(kernel);
  std::vector<DimId> dims;
  for (const DimId id : kernel.grid) {
    if (kernel[id].size <= 1 || kernel[id].stepped || kernel[id].wave_by || !kernel.schedule.empty() ||
        std::ranges::count(kernel.dims, id, &Dim::twin_of) > 0)
      continue;
    DimSet row;
    DimSet shared;  // Of what all the rows read.
    bool separable = true;
    for (const OpId each : structure.ops()) {
      const Op& op = kernel[each];
      const DimSet span = span_of(kernel, op);
      const bool folds = op.code == Opcode::Mma || op.code == Opcode::Reduce;
      const bool reuses =
          (folds && !span.contains(id)) ||
          (op.code == Opcode::Mma && kernel.type(op.operands[0]).dims != kernel.type(op.operands[1]).dims);
      // A workgroup's accesses are in order, so one row may read or overwrite what another wrote.
      const bool meets = writes_global(op.code) && (kernel[op.attributes.param].subscripted || is_ordering(op));
      separable = separable && !sees_tiles(kernel, op, id) && !is_loop(op.code) && !reuses && !meets;
      if (op.code != Opcode::Load) continue;
      (span.contains(id) ? row : shared) |= span - DimSet{id};
      // Rows that lie side by side in memory are read together.
      const std::vector<int>& axes = kernel[op.attributes.param].dims;
      separable = separable && !(axes.size() > 1 && axes.back() == id.index);
    }
    for (const DimId dim : row) separable = separable && is_whole(kernel, dim);
    if (separable && row.contains(shared) && volume_of(kernel, row) >= kLongRow) dims.push_back(id);
  }
  return dims;
}

std::vector<DimId> thinnable_dims(const Kernel& kernel, const LaunchFacts& known) {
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

}  // namespace tkw::analysis
