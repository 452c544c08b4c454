#include "compiler/driver/batch_layout.h"

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/driver/regions.h"
#include "compiler/ir/mappable.h"
#include "compiler/target/target.h"

namespace tkw {
namespace {

using Kind = Formula::Kind;

constexpr int64_t kLongestRow = (int64_t{1} << 48) - 1;

Formula compare(Kind kind, Formula left, int64_t right) {
  return Formula::apply(kind, {std::move(left), Formula::integer(right)});
}

}  // namespace

bool is_batched(const Parameter& tensor, DimSet batch) {
  return std::ranges::any_of(tensor.dims, [&](int dim) { return batch.contains(DimId(dim)); });
}

std::optional<ir::ExtentClass> aligned_rows(const Parameter& tensor, DimSet batch) {
  if (batch.contains(DimId(tensor.dims.back()))) return std::nullopt;
  const int vector = 8 * kVectorBytes / bits_of(tensor.element);
  return ir::ExtentClass{vector, kLongestRow, vector};
}

std::vector<Formula> batch_conditions(const ir::Kernel& kernel) {
  const DimSet batch = analysis::batch_dims(kernel);
  std::vector<Formula> conditions;
  for (const DimId dim : batch)
    conditions.push_back(compare(Kind::Le, Formula::leaf(Kind::Extent, dim.index), ir::mappable_extents(kernel).max));
  for (const ir::ParamId id : kernel.params.ids()) {
    const Parameter& tensor = kernel[id];
    const std::optional<ir::ExtentClass> aligned =
        is_batched(tensor, batch) ? aligned_rows(tensor, batch) : std::nullopt;
    if (!aligned) continue;
    const int last = static_cast<int>(tensor.dims.size()) - 1;
    const Formula row = Formula::leaf(Kind::Extent, tensor.dims.back());
    conditions.push_back(
        any_of({compare(Kind::Le, row, 1), compare(Kind::Eq, Formula::leaf(Kind::Stride, id.index, last), 1)}));
    const auto require_if_aligned = [&](Formula condition) {
      conditions.push_back(
          any_of({compare(Kind::Ne, compare(Kind::Mod, row, aligned->divisor), 0), std::move(condition)}));
    };
    require_if_aligned(compare(Kind::Eq, compare(Kind::Mod, Formula::leaf(Kind::Address, id.index), kVectorBytes), 0));
    for (int axis = 0; axis < last; ++axis) {
      const Formula stride = Formula::leaf(Kind::Stride, id.index, axis);
      require_if_aligned(all_of({compare(Kind::Eq, compare(Kind::Mod, stride, aligned->divisor), 0),
                                 compare(Kind::Ge, stride, ir::kMappableStride.min),
                                 compare(Kind::Le, stride, ir::kMappableStride.max)}));
    }
  }
  return conditions;
}

}  // namespace tkw
