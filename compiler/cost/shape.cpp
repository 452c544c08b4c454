#include "compiler/cost/shape.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/formulas.h"
#include "compiler/support/arithmetic.h"

namespace tkw::cost {
namespace {

using Kind = Formula::Kind;

constexpr int64_t kSmallExtent = 4;
constexpr int64_t kSmallScalar = 16;
constexpr double kLargeTensor = 1 << 24;
constexpr int kMostDoublings = 22;

bool is_given_by_scalar(const ir::Kernel& kernel, const ir::Dim& dim) {
  return dim.extent && dim.extent->kind == Kind::Scalar && !kernel[ir::ParamId(dim.extent->index)].value;
}

/// Those cut into tiles, and those that only define the extent of one that is cut.
DimSet long_dims(const ir::Kernel& kernel) {
  DimSet tiled;
  DimSet defining;
  DimSet cut;
  for (const DimId id : kernel.dims.ids()) {
    const ir::Dim& dim = kernel[id];
    if (dim.split_by || dim.step_by) tiled.insert(id);
    if (!dim.split && !dim.stepped) continue;
    cut.insert(id);
    if (dim.extent) defining |= ir::extents_in(*dim.extent);
  }
  return tiled | (defining - cut);
}

double largest_tensor(const ir::Kernel& kernel, const Shape& shape) {
  double largest = 0;
  for (const ir::Param& param : kernel.params) {
    double elements = 1;
    for (const int dim : param.declared.dims) elements *= static_cast<double>(shape.extents[dim]);
    largest = std::max(largest, elements);
  }
  return largest;
}

}  // namespace

Shape complete_shape(const ir::Kernel& kernel, const analysis::LaunchFacts& known,
                     const std::map<DimId, int64_t>& given) {
  Shape shape{.extents = std::vector<int64_t>(kernel.dims.size())};
  const auto set = [&](DimId dim, int64_t extent) {
    shape.extents[dim.index] = std::clamp(extent, known.extent(dim).min, known.extent(dim).max);
  };
  DimSet free;
  std::map<DimId, Formula> defined;
  for (const DimId id : kernel.dims.ids()) {
    const ir::Dim& dim = kernel[id];
    set(id, given.contains(id) ? given.at(id) : kSmallExtent);
    if (given.contains(id) || known.extent(id).min == known.extent(id).max) continue;
    if (dim.twin_of || (dim.extent && !is_given_by_scalar(kernel, dim))) {
      defined[id] = dim.twin_of ? Formula::leaf(Kind::Extent, dim.twin_of.index) : known.fold(*dim.extent);
    } else {
      free.insert(id);
    }
  }
  const auto derive = [&] {
    // Definitions come in any order.
    for (size_t round = 0; round < defined.size(); ++round) {
      for (const auto& [id, formula] : defined) set(id, std::max<int64_t>(evaluate(kernel, formula, shape), 1));
    }
  };
  derive();
  for (const DimSet growing : {free & long_dims(kernel), free}) {
    for (int i = 0; i < kMostDoublings && !growing.empty() && largest_tensor(kernel, shape) < kLargeTensor; ++i) {
      for (const DimId dim : growing) set(dim, 2 * shape.extents[dim.index]);
      derive();
    }
  }
  shape.typical = std::ranges::any_of(
      kernel.grid, [&](DimId dim) { return free.contains(dim) || (defined.contains(dim) && !free.empty()); });
  return shape;
}

int64_t evaluate(const ir::Kernel& kernel, const Formula& formula, const Shape& shape) {
  const Number value = tkw::evaluate(formula, [&](const Formula& leaf) -> Number {
    if (leaf.kind == Kind::Extent) return shape.extents[leaf.index];
    if (leaf.kind != Kind::Scalar) return int64_t{0};
    for (int dim = 0; dim < std::ssize(shape.extents); ++dim) {
      if (is_given_by_scalar(kernel, kernel[DimId(dim)]) && kernel[DimId(dim)].extent->index == leaf.index)
        return shape.extents[dim];
    }
    return kernel[ir::ParamId(leaf.index)].value.value_or(kSmallScalar);
  });
  return std::holds_alternative<int64_t>(value) ? std::get<int64_t>(value) : kSmallScalar;
}

ExtentClass class_of(int64_t extent, int bits) {
  if (extent <= 0) return {};
  const int width = static_cast<int>(std::bit_width(static_cast<uint64_t>(extent - 1)));
  const int64_t step = int64_t{1} << std::max(width - bits, 0);
  const int64_t most = round_up(extent, step);
  return {most - step + 1, most};
}

}  // namespace tkw::cost
