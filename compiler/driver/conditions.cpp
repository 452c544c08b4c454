#include "compiler/driver/conditions.h"

#include <algorithm>

#include "compiler/driver/batch_layout.h"
#include "compiler/ir/mappable.h"
#include "compiler/target/target.h"

namespace tkw {
namespace {

using Kind = Formula::Kind;

class Conditions {
 public:
  void require(Kind comparison, Formula left, int64_t right) {
    require(Formula::apply(comparison, {std::move(left), Formula::integer(right)}));
  }

  void require(Formula condition) {
    if (std::ranges::count(all, condition) == 0) all.push_back(std::move(condition));
  }

  void require_remainder(const Formula& number, int64_t modulus, int64_t residue) {
    require(Kind::Eq, Formula::apply(Kind::BitAnd, {number, Formula::integer(modulus - 1)}), residue);
  }

  void require_within(const Formula& number, symbolic::Range range) {
    require(Kind::Ge, number, range.min);
    require(Kind::Lt, number, range.max + 1);
  }

  void add_extent(const Formula& extent, const ir::ExtentClass& known) {
    if (known.least == known.most) return require(Kind::Eq, extent, known.most);
    require_within(extent, {known.least, known.most});
    if (known.divisor > 1) require_remainder(extent, known.divisor, 0);
  }

  void add_tensor(int index, const Parameter& tensor, const ir::TensorFacts& facts, symbolic::Range extents) {
    const int bits = bits_of(tensor.element);
    if (facts.address.modulus > 1) {
      require_remainder(Formula::leaf(Kind::Address, index), facts.address.modulus * bits / 8,
                        facts.address.residue * bits / 8);
    }
    for (int axis = 0; axis < std::ssize(tensor.dims); ++axis) {
      const Formula stride = Formula::leaf(Kind::Stride, index, axis);
      if (facts.mappable) require_within(Formula::leaf(Kind::Extent, tensor.dims[axis]), extents);
      if (axis == facts.contiguous) {
        require(Kind::Eq, stride, 1);
        continue;
      }
      if (axis == facts.packed)
        require(Formula::apply(Kind::Eq, {stride, Formula::leaf(Kind::Extent, tensor.dims[facts.contiguous.value()])}));
      if (facts.mappable) require_within(stride, ir::kMappableStride);
      if (axis < std::ssize(facts.strides) && facts.strides[axis].modulus > 1) {
        require_remainder(stride, facts.strides[axis].modulus, facts.strides[axis].residue);
      }
    }
  }

  std::vector<Formula> all;
};

}  // namespace

std::vector<Formula> conditions_of(const ir::Kernel& kernel, const ir::Facts& facts) {
  Conditions conditions;
  for (Formula& condition : batch_conditions(kernel)) conditions.require(std::move(condition));
  for (const auto& [dim, extents] : facts.extents)
    conditions.add_extent(Formula::leaf(Kind::Extent, dim.index), extents);
  const symbolic::Range mappable = ir::mappable_extents(kernel);
  for (const auto& [param, tensor] : facts.tensors) {
    conditions.add_tensor(param.index, kernel[param], tensor, mappable);
    if (!tensor.mappable || !tensor.contiguous) continue;
    for (const ir::ParamId other : ir::apart_if_mappable(kernel, param)) {
      conditions.require(Formula::apply(Kind::Ne, {Formula::leaf(Kind::Address, std::min(param, other).index),
                                                   Formula::leaf(Kind::Address, std::max(param, other).index)}));
    }
    if (const int unit = ir::row_unit_if_mappable(kernel, param); unit > 1)
      conditions.require_remainder(Formula::leaf(Kind::Extent, kernel[param].dims[*tensor.contiguous]), unit, 0);
  }
  return std::move(conditions.all);
}

}  // namespace tkw
