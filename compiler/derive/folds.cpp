#include "compiler/derive/folds.h"

#include <algorithm>

namespace tkw::derive {

DimSet folded_dims(const Kernel& graph, const Op& op) {
  if (op.code == Opcode::TopK || op.code == Opcode::ReduceWith) return {op.attributes.dims[0]};
  const bool folds = op.code == Opcode::Reduce || op.code == Opcode::ArgReduce || op.code == Opcode::Mma;
  return folds ? graph.type(op.operands[0]).dims - graph.type(op.result()).dims : DimSet{};
}

DimSet crossed_dims(const Kernel& graph, const Op& op) {
  if (op.code == Opcode::Inverse) return {op.attributes.dims[0], op.attributes.dims[1]};
  return ir::is_scan(op.code) || op.code == Opcode::ArgSort ? DimSet{op.attributes.dims[0]} : folded_dims(graph, op);
}

int Ranks::of(ValueId value, DimSet over) {
  if (is_base(value)) return of(tops_.at(value), over) - (ends_pass(tops_.at(value), over) ? 1 : 0);
  if (const auto found = known_.find({value, over}); found != known_.end()) return found->second;
  int rank = 0;
  for (const ValueId operand : graph_.def(value).operands) rank = std::max(rank, of(operand, over));
  return known_[{value, over}] = rank + (ends_pass(value, over) ? 1 : 0);
}

bool Ranks::ends_pass(ValueId value, DimSet over) const {
  return (folded_dims(graph_, graph_.def(value)) & stepped_) == over;
}

}  // namespace tkw::derive
