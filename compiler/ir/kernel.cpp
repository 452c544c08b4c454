#include "compiler/ir/kernel.h"

namespace tkw::ir {

bool is_unit(const Kernel& kernel, DimId dim) {
  const Dim& cut = kernel[kernel.original(dim)];
  return cut.stepped ? !cut.step_by : cut.split && !cut.split_by;
}

bool is_whole(const Kernel& kernel, DimId dim) {
  const Dim& cut = kernel[kernel.original(dim)];
  return !cut.split && !cut.stepped;
}

DimSet span_of(const Kernel& kernel, const Op& op) {
  // Block scales have a dimension of their own, which counts no further terms.
  if (!block_scales_of(op).empty()) return kernel.type(op.operands[0]).dims | kernel.type(op.operands[1]).dims;
  DimSet dims;
  for (const ValueId operand : op.operands) dims |= kernel.type(operand).dims;
  for (const ValueId result : op.results) dims |= kernel.type(result).dims;
  if (is_access(op.code)) {
    for (const DimId dim : op.attributes.dims) dims.insert(dim);
  }
  return dims;
}

DimSet tile_dims(const Kernel& kernel) {
  DimSet dims;
  walk(kernel, kernel.body, [&](OpId id) { dims |= span_of(kernel, kernel[id]); });
  return dims;
}

std::optional<Number> constant_of(const Kernel& kernel, ValueId value) {
  const Op& op = kernel.def(value);
  if (op.code == Opcode::Broadcast) return constant_of(kernel, op.operands[0]);
  if (op.code == Opcode::Constant) return op.attributes.number;
  return std::nullopt;
}

Signature signature_of(const Kernel& kernel, std::span<const int64_t> symbols) {
  const auto bound = [&](const Formula& formula) {
    return substitute(formula, [&](const Formula& leaf) -> std::optional<Formula> {
      if (leaf.kind != Formula::Kind::Symbol) return std::nullopt;
      return Formula::integer(symbols[leaf.index]);
    });
  };
  Signature signature{.name = kernel.name};
  for (const Param& param : kernel.params) signature.parameters.push_back(param.declared);
  for (const Dim& dim : kernel.dims) {
    Dimension& declared = signature.dims.emplace_back(Dimension{.name = dim.name});
    if (dim.twin_of) {
      declared.extent = Formula::leaf(Formula::Kind::Extent, dim.twin_of.index);
    } else if (dim.extent) {
      declared.extent = bound(*dim.extent);
    }
  }
  for (const Condition& assumption : kernel.assumptions) signature.assumptions.push_back(bound(assumption.formula));
  return signature;
}

}  // namespace tkw::ir
