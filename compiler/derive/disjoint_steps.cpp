#include "compiler/derive/disjoint_steps.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "compiler/ir/aliasing.h"

namespace tkw::derive {
namespace {

using ir::Opcode;
using ir::ValueId;

/// Subscripts are short, and this bounds the search in one whose parts are shared.
constexpr int kMostDepth = 10;
/// Of a multiple and of an extent, so that no sum of their products overflows.
constexpr int64_t kLargest = int64_t{1} << 24;

class Subscript {
 public:
  Subscript(const ir::Kernel& kernel, DimSet loops) : kernel_(kernel), loops_(loops) {}

  /// The dimensions whose positions follow from the value of `index`, as digits do from a number.
  DimSet digits_of(ValueId index) {
    if (!add(index, 1, 0)) return {};
    std::multimap<int64_t, DimId> digits;
    for (const auto [dim, multiple] : multiples_) {
      if (multiple != 0) digits.emplace(std::abs(multiple), dim);
    }
    DimSet found;
    std::optional<int64_t> reach = 0;  // How far the lower digits can move the sum.
    for (const auto [multiple, dim] : digits) {
      if (!reach || multiple <= *reach) return {};
      found.insert(dim);
      const std::optional<Formula>& extent = kernel_[kernel_.original(dim)].extent;
      const int64_t size = extent ? extent->as_integer().value_or(0) : 0;
      reach = size > 0 && size <= kLargest ? std::optional(*reach + (multiple * (size - 1))) : std::nullopt;
    }
    return found;
  }

 private:
  /// Whether it is a scalar, and the same at every step.
  bool is_fixed(ValueId x, int depth) const {
    const ir::Op& op = kernel_.def(x);
    if (!kernel_.type(x).is_scalar() || depth > kMostDepth) return false;
    if (op.code == Opcode::Position) return !loops_.contains(op.attributes.dims[0]);
    const bool is_pure = op.code == Opcode::Load ? ir::is_constant(kernel_, op.attributes.param)
                                                 : ir::is_leaf(op.code) || ir::is_elementwise(op.code);
    return is_pure && std::ranges::all_of(op.operands, [&](ValueId operand) { return is_fixed(operand, depth + 1); });
  }

  /// Adds `times * x`. Gives false unless that is a sum of multiples of positions, and of what is fixed.
  bool add(ValueId x, int64_t times, int depth) {
    const ir::Op& op = kernel_.def(x);
    if (is_fixed(x, 0)) return true;
    if (depth > kMostDepth || std::abs(times) > kLargest || kernel_.type(x).element != Element::I64) return false;
    if (op.code == Opcode::Position) multiples_[op.attributes.dims[0]] += times;
    if (op.code == Opcode::Add || op.code == Opcode::Sub)
      return add(op.operands[0], times, depth + 1) &&
             add(op.operands[1], op.code == Opcode::Add ? times : -times, depth + 1);
    for (int i = 0; op.code == Opcode::Mul && i < 2; ++i) {
      const int64_t factor = std::get<int64_t>(ir::constant_of(kernel_, op.operands[i]).value_or(INT64_MAX));
      if (factor >= -kLargest && factor <= kLargest) return add(op.operands[1 - i], times * factor, depth + 1);
    }
    return op.code == Opcode::Position;
  }

  const ir::Kernel& kernel_;
  DimSet loops_;
  std::map<DimId, int64_t> multiples_;
};

}  // namespace

bool has_disjoint_steps(const ir::Kernel& kernel, const ir::Structure& structure, ir::OpId access) {
  DimSet loops;
  for (ir::OpId loop = structure.loop_of(access); loop; loop = structure.loop_of(loop)) {
    for (const DimId dim : kernel[loop].attributes.dims) loops.insert(dim);
  }
  DimSet known;
  for (const ValueId index : ir::indices_of(kernel[access])) {
    // A twin's positions are among those of the same step.
    for (const DimId dim : Subscript(kernel, loops).digits_of(index)) known.insert(kernel.original(dim));
  }
  return known.contains(loops);
}

}  // namespace tkw::derive
