#include "compiler/ir/variation.h"

#include "compiler/ir/aliasing.h"
#include "compiler/ir/structure.h"

namespace tkw::ir {

bool Variation::join(const Variation& other) {
  const bool grows = !varies.contains(other.varies) || !doubtful.contains(other.doubtful);
  varies |= other.varies;
  doubtful |= other.doubtful;
  return grows;
}

Variations::Variations(const Kernel& kernel) : kernel_(kernel), of_(kernel.values.size()) {
  for (const DimId id : kernel.grid) grid_.insert(id);
  do {
    grew_ = false;
    walk(kernel, kernel.body, [&](OpId id) { propagate(kernel[id]); });
  } while (grew_);
  find_writes(kernel.body, {});
}

Variation Variations::of(std::span<const ValueId> values) const {
  Variation all;
  for (const ValueId value : values) all.join(of(value));
  return all;
}

DimSet Variations::of_ragged() const {
  DimSet dims;
  for (const auto& [dim, extent] : ragged_) dims |= extent.may_vary();
  return dims;
}

/// What decides which positions of `dim` are present.
Variation Variations::of_share(DimId dim) {
  Variation share = ragged_[kernel_.original(dim)];
  share.varies |= grid_ & DimSet{kernel_.original(dim)};
  return share;
}

/// What decides whether, or how often, the regions of `op` run.
Variation Variations::control_of(const Op& op) {
  if (op.code == Opcode::If) return of(op.operands);
  if (op.code == Opcode::While) return of(yielded(op.regions[0]));
  Variation steps;
  for (const DimId dim : op.attributes.dims) steps.join(of_share(dim));
  for (const OpId id : kernel_[op.regions[0]].ops) {
    if (kernel_[id].code == Opcode::Where) steps.doubtful |= of(kernel_[id].operands).may_vary();
  }
  return steps;
}

bool Variations::is_determined(const Op& op) const {
  if (op.code == Opcode::Load) return is_constant(kernel_, op.attributes.param);
  return (is_leaf(op.code) || is_elementwise(op.code) || is_across_tile(op.code)) && op.code != Opcode::Ptx;
}

DimSet Variations::reduced_by(const Op& op) const {
  if (op.code == Opcode::Mma || op.code == Opcode::Reduce) return span_of(kernel_, op) - kernel_.type(op.result()).dims;
  return is_across_tile(op.code) && op.code != Opcode::Gather ? DimSet{op.attributes.dims[0]} : DimSet{};
}

void Variations::propagate(const Op& op) {
  if (!op.regions.empty()) return propagate_control(op);
  Variation result = of(op.operands);
  const DimId dim = op.attributes.dims.empty() ? DimId() : kernel_.original(op.attributes.dims[0]);
  if (op.code == Opcode::Ragged) ragged_[dim] = result;
  if (op.code == Opcode::Extent) result = ragged_[dim];
  if (op.code == Opcode::Position) result = kernel_[dim].split_into ? of_share(dim) : Variation{grid_ & DimSet{dim}};
  if (op.code == Opcode::Group) result = {{dim}};
  if (op.code == Opcode::Atomic) result = {grid_};
  if (op.code == Opcode::Load || op.code == Opcode::Atomic) read_.insert(op.attributes.param);
  if (op.code == Opcode::Gather) {
    for (const DimId moved : op.attributes.dims) result.join(of_share(moved));
  }
  if (!op.results.empty() && !is_determined(op)) result.doubtful = grid_;
  for (const DimId reduced : reduced_by(op)) result.join(of_share(reduced));
  for (const ValueId value : op.results) add(value, result);
}

void Variations::propagate_control(const Op& op) {
  const Variation control = control_of(op);
  for (size_t i = 0; i < op.results.size(); ++i) {
    Variation carried = control;
    carried.join(of(yielded(op.regions.back())[i]));
    carried.join(of((op.code == Opcode::If ? yielded(op.regions[0]) : op.operands)[i]));
    add(op.results[i], carried);
    for (const BlockId region : op.regions) {
      if (op.code != Opcode::If) add(kernel_[region].arguments[i], carried);
    }
  }
}

void Variations::find_writes(BlockId block, const Variation& guard) {
  Variation locked;
  for (const OpId id : kernel_[block].ops) {
    const Op& op = kernel_[id];
    // What follows a wait on an atomic's result is as much under that condition as what is inside it.
    Variation inner = guard;
    inner.join(locked);
    if (op.code == Opcode::While && control_of(op).varies == grid_ && holds_any(kernel_, id, is_ordering))
      locked = {grid_};
    if (op.code == Opcode::Store) {
      inner.join(of(op.operands[kMaskOperand]));
      writes_.push_back({id, inner, grid_ - of(indices_of(op)).varies - inner.varies});
    }
    if (op.code == Opcode::If || op.code == Opcode::While) inner.join(control_of(op));
    // A loop around a write is no condition that lifts a race.
    if (op.code == Opcode::For) inner.doubtful |= control_of(op).may_vary();
    for (const BlockId region : op.regions) find_writes(region, inner);
  }
}

}  // namespace tkw::ir
