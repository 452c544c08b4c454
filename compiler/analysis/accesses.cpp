#include "compiler/analysis/accesses.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <set>

namespace tkw::analysis {
namespace {

/// An expression with the same remainders as any number of that congruence.
Expr congruent(Congruence congruence, int id) {
  constexpr int kUnusedVariables = -1000;
  return (Expr::variable(kUnusedVariables - id) * congruence.modulus) + congruence.residue;
}

/// A value that is the extent of a tensor's contiguous axis, if the kernel has one.
ValueId row_extent(const Kernel& kernel, const TensorFacts& facts, ParamId tensor) {
  const DimId row(kernel[tensor].dims[facts.contiguous.value()]);
  for (const Op& op : kernel.ops) {
    if (op.code == Opcode::Extent && op.attributes.dims[0] == row) return op.result();
  }
  return {};
}

/// Whether each aligned run of `run` coordinates along `dim` lies at consecutive addresses.
bool is_contiguous_run(const TensorFacts& facts, Indexing& indexing, const Op& access, DimId dim, int run) {
  for (int axis = 0; axis < std::ssize(indices_of(access)); ++axis) {
    if (indexing.step_in_runs(indices_of(access)[axis], dim, run) != (axis == facts.contiguous ? 1 : 0)) return false;
  }
  return true;
}

}  // namespace

std::vector<DimId> memory_order(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access) {
  std::vector<DimId> order;
  DimSet left = span_of(kernel, access);
  const auto add_axis = [&](int axis) {
    const ValueId index = indices_of(access)[axis];
    std::multimap<int64_t, DimId> by_step;
    for (const DimId dim : kernel.type(index).dims& left) {
      const int64_t step = indexing.modular(index).coefficient_of(Indexing::variable_of(dim)).value_or(1);
      by_step.emplace(step == 0 ? std::numeric_limits<int64_t>::max() - dim.index : std::abs(step), dim);
    }
    for (const auto& [step, dim] : by_step) order.push_back(dim);
    left = left - kernel.type(index).dims;
  };
  if (const std::optional<int> fastest = known.fastest_axis(access.attributes.param)) add_axis(*fastest);
  for (int axis = static_cast<int>(indices_of(access).size()); axis-- > 0;) add_axis(axis);
  for (const DimId dim : left) order.push_back(dim);
  // A dimension of one position has no neighbours.
  std::erase_if(order, [&](DimId dim) { return volume_of(kernel, {dim}) == 1; });
  for (const DimId dim : span_of(kernel, access)) {
    if (volume_of(kernel, {dim}) == 1) order.push_back(dim);
  }
  return order;
}

Expr run_address(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access, DimId dim,
                 int run, int modulus) {
  const TensorFacts& facts = known.tensor(access.attributes.param);
  const std::span<const ValueId> indices = indices_of(access);
  Expr address = congruent(facts.address, 0);
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    const Congruence own = facts.strides[axis];
    Expr stride = axis == facts.contiguous ? 1 : own.modulus >= modulus ? Expr(own.residue) : congruent(own, axis + 1);
    if (const ValueId row = axis == facts.packed ? row_extent(kernel, facts, access.attributes.param) : ValueId())
      stride = indexing.at_run_start(row, dim, run);
    address = address + (indexing.at_run_start(indices[axis], dim, run) * stride);
  }
  return address;
}

int vector_width(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, const Op& access, DimId dim,
                 int most) {
  const TensorFacts& facts = known.tensor(access.attributes.param);
  if (!facts.contiguous || !dim) return 1;
  const int widest = 8 * kVectorBytes / bits_of(kernel[access.attributes.param].element);
  int width = std::gcd(std::gcd(most, widest), kernel[dim].padded);
  while (width > 1 && !(is_contiguous_run(facts, indexing, access, dim, width) &&
                        run_address(kernel, known, indexing, access, dim, width, width).is_multiple_of(width)))
    width /= 2;
  return width;
}

bool knows_any_tensor(const Kernel& kernel, const LaunchFacts& known) {
  bool any = false;
  for (const ParamId param : kernel.params.ids()) any = any || known.tensor(param).contiguous;
  return any;
}

bool ends_batches(const Op& op) { return !is_leaf(op.code) && !is_elementwise(op.code) && op.code != Opcode::Load; }

std::optional<PlainLoad> as_plain_load(const Kernel& kernel, ValueId value) {
  const Op& op = kernel.def(value);
  if (op.code == Opcode::Load) return PlainLoad{kernel[value].def};
  // Narrowing to tf32 may truncate, which is what the tensor cores do to an f32.
  if (op.code == Opcode::Convert && kernel.type(value).element == Element::TF32 &&
      kernel.type(op.operands[0]).element == Element::F32) {
    return as_plain_load(kernel, op.operands[0]);
  }
  if (op.code != Opcode::Select || !is_zero(kernel, op.operands[2])) return std::nullopt;
  if (kernel.type(op.operands[1]).dims != kernel.type(value).dims) return std::nullopt;
  std::optional<PlainLoad> inner = as_plain_load(kernel, op.operands[1]);
  if (!inner || !is_zero(kernel, kernel[inner->load].operands[kDataOperand])) return std::nullopt;
  inner->masks.push_back(op.operands[0]);
  return inner;
}

DimId natural_dim(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing, ValueId value) {
  const DimSet dims = kernel.type(value).dims;
  std::vector<ValueId> pending = {value};
  std::set<ValueId> seen;
  while (!pending.empty() && !dims.empty()) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (kernel.type(next).dims != dims || !seen.insert(next).second) continue;
    const Op& op = kernel.def(next);
    if (op.code == Opcode::Load) return memory_order(kernel, known, indexing, op).front();
    if (op.code == Opcode::Mma && op.attributes.product.n) return op.attributes.product.n;
    if (is_elementwise(op.code)) pending.insert(pending.end(), op.operands.rbegin(), op.operands.rend());
  }
  return {};
}

bool is_vector_aligned(const Parameter& tensor, const TensorFacts& facts) {
  const int period = 8 * kVectorBytes / bits_of(tensor.element);
  const auto aligned = [&](Congruence congruence) {
    return congruence.modulus >= period && congruence.residue % period == 0;
  };
  bool all_aligned = aligned(facts.address);
  for (int axis = 0; axis < std::ssize(facts.strides); ++axis) {
    all_aligned = all_aligned && (axis == facts.contiguous || aligned(facts.strides[axis]));
  }
  return all_aligned;
}

bool fills_with_zero_bits(const Kernel& kernel, const Op& load) {
  constexpr double kLeastPower = 0x1p-127;  // An `e8m0` has no zero.
  const ValueId fill = load.operands[kDataOperand];
  return kernel.type(fill).element == Element::E8M0 ? constant_of(kernel, fill) == Number(kLeastPower)
                                                    : is_zero(kernel, fill);
}

}  // namespace tkw::analysis
