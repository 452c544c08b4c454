#include "compiler/sema/coverage.h"

#include <algorithm>

namespace tkw::sema {
namespace {

using ir::Opcode;

DimSet set_of(std::span<const DimId> dims) {
  DimSet set;
  for (const DimId dim : dims) set.insert(dim);
  return set;
}

/// The dimensions along which a write's runs together reach every position of the tensor, if they do. A twin of a cut
/// dimension meets only the same tile of that, and a workgroup whose share is empty never enters the `loops`.
std::optional<DimSet> dims_that_cover(const ir::Kernel& kernel, const ir::Op& store, DimSet loops) {
  const Parameter& target = kernel[store.attributes.param];
  DimSet dims;
  for (size_t axis = 0; axis < target.dims.size(); ++axis) {
    const ir::Op& index = kernel.def(indices_of(store)[axis]);
    if (index.code != Opcode::Position && index.code != Opcode::Group) return std::nullopt;
    const DimId dim = index.attributes.dims[0];
    const bool covers = index.code == Opcode::Position
                            ? dim.index == target.dims[axis]
                            : kernel[dim].split_into == Formula::leaf(Formula::Kind::Extent, target.dims[axis]);
    const bool leaves_gaps = index.code == Opcode::Position
                                 ? kernel[dim].twin_of && !is_whole(kernel, kernel[dim].twin_of)
                                 : loops.contains(dim);
    if (!covers || leaves_gaps || dims.contains(dim)) return std::nullopt;
    dims.insert(dim);
  }
  return dims;
}

/// If the target lacks a dimension of the grid or of the enclosing `loops`, or one that the write spans, an extent of 0
/// would leave it unwritten.
void mark_in(ir::Kernel& kernel, ir::BlockId block, DimSet loops) {
  const DimSet around = loops | set_of(kernel.grid);
  const std::vector<ir::OpId>& ops = kernel[block].ops;
  if (std::ranges::any_of(ops, [&](ir::OpId id) { return kernel[id].code == Opcode::Where; })) return;
  for (const ir::OpId id : ops) {
    const ir::Op& op = kernel[id];
    if (op.code == Opcode::For) mark_in(kernel, op.regions[0], loops | set_of(op.attributes.dims));
    if (op.code != Opcode::Store) continue;
    Parameter& target = kernel.params[op.attributes.param].declared;
    const std::optional<DimSet> dims = dims_that_cover(kernel, op, loops);
    const bool unmasked = ir::constant_of(kernel, op.operands[ir::kMaskOperand]) == Number(int64_t{1});
    if (unmasked && target.access == Access::Out && dims && dims->contains(around | ir::span_of(kernel, op)))
      target.overwritten = true;
  }
}

}  // namespace

void mark_overwritten(ir::Kernel& kernel) { mark_in(kernel, kernel.body, {}); }

}  // namespace tkw::sema
