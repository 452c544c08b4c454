#include "compiler/analysis/misalignment.h"

namespace tkw::analysis {
namespace {

DimId position_dim(const Kernel& kernel, ValueId index) {
  const Op& def = kernel.def(index);
  return def.code == Opcode::Position ? def.attributes.dims[0] : DimId();
}

std::optional<Misalignment> misalignment_of(const Kernel& kernel, const TensorFacts& facts, const Op& access) {
  const int period = 8 * kVectorBytes / bits_of(kernel[access.attributes.param].element);
  if (facts.address.modulus < period) return std::nullopt;
  Misalignment found{.period = period, .residue = facts.address.residue % period};
  for (int axis = 0; axis < std::ssize(facts.strides); ++axis) {
    if (axis == facts.contiguous) continue;
    const bool is_packed = axis == facts.packed;
    if (!is_packed && facts.strides[axis].modulus < period) return std::nullopt;
    const int coefficient = facts.strides[axis].residue % period;
    if (!is_packed && coefficient == 0) continue;
    const DimId dim = position_dim(kernel, indices_of(access)[axis]);
    if (!dim || !kernel[dim].split || kernel[dim].stepped || kernel[dim].size > 1) return std::nullopt;
    if (is_packed) {
      found.packed = dim;
    } else {
      found.coefficients[dim] += coefficient;
    }
  }
  if (found.residue == 0 && found.coefficients.empty() && !found.packed) return std::nullopt;
  return found;
}

}  // namespace

std::map<DimId, Misalignment> find_misalignments(const Kernel& kernel, const LaunchFacts& known) {
  std::map<DimId, Misalignment> found;
  DimSet fixed;
  for (const DimId dim : kernel.dims.ids()) {
    if (kernel[dim].twin_of) fixed |= {dim, kernel[dim].twin_of};
  }
  walk(kernel, kernel.body, [&](OpId id) {
    const Op& op = kernel[id];
    if (op.code == Opcode::ArgSort) fixed.insert(op.attributes.dims[0]);
    if (op.code == Opcode::Mma || op.code == Opcode::Inverse) fixed |= span_of(kernel, op);
    if (op.code == Opcode::TopK) fixed.insert(op.attributes.dims[1]);
    if (!is_access(op.code)) return;
    const TensorFacts& facts = known.tensor(op.attributes.param);
    if (!facts.contiguous || bits_of(kernel[op.attributes.param].element) < 8) return;
    const DimId row = position_dim(kernel, indices_of(op)[*facts.contiguous]);
    if (!row || !is_whole(kernel, row) || kernel[row].size < kShortestShiftedRow || found.contains(row)) return;
    if (const std::optional<Misalignment> misalignment = misalignment_of(kernel, facts, op)) found[row] = *misalignment;
  });
  std::erase_if(found, [&](const auto& entry) { return fixed.contains(entry.first); });
  return found;
}

}  // namespace tkw::analysis
