#include "compiler/analysis/extent_classes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/analysis/misalignment.h"
#include "compiler/ir/formulas.h"
#include "compiler/ir/structure.h"

namespace tkw::analysis {
namespace {

/// Up to here every multiple of `kUsualUnit` is a usual width.
constexpr int64_t kLongRow = 16384;
/// Longer rows fill the registers of a block, so their classes are half as wide.
constexpr int64_t kFullBlock = 32768;
constexpr int64_t kUsualUnit = 256;
/// Up to here many rows share a tile, and classes are twice as wide.
constexpr int64_t kShortRow = 64;
/// The coordinates of a point, or the colours of a pixel.
constexpr int64_t kShortestClass = 4;

bool is_usual(int64_t extent) {
  const auto bits = static_cast<uint64_t>(extent);
  if (extent > kShortestClass && std::has_single_bit(bits)) return true;
  return extent % kUsualUnit == 0 && (extent <= kLongRow || bits >> std::countr_zero(bits) < 8);
}

int64_t next_bound(int64_t bound) {
  if (bound < kShortRow) return 4 * bound;
  if (bound < kFullBlock) return 2 * bound;
  return bound + static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bound)) / 2);
}

/// The elements in a vector of the narrowest tensor whose rows run along `dim`.
int64_t vector_along(const Kernel& kernel, DimId dim) {
  int elements = 1;
  for (const ir::Param& param : kernel.params) {
    if (!param.declared.dims.empty() && param.declared.dims.back() == dim.index)
      elements = std::max(elements, 8 * kVectorBytes / bits_of(param.declared.element));
  }
  return elements;
}

/// Whether it is a product, or a sum that may turn out to be one.
bool may_be_product(const Kernel& kernel, const Op& op) {
  if (op.code != Opcode::Reduce || op.attributes.combiner != Opcode::Add) return op.code == Opcode::Mma;
  ValueId term = op.operands[0];
  while (kernel.def(term).code == Opcode::Select) term = kernel.def(term).operands[1];
  const Op& product = kernel.def(term);
  const auto is_smaller = [&](ValueId factor) { return kernel.type(factor).dims != kernel.type(term).dims; };
  return product.code == Opcode::Mul && std::ranges::all_of(product.operands, is_smaller);
}

}  // namespace

DimSet classed_dims(const Kernel& kernel) {
  if (!kernel.schedule.empty()) return {};
  DimSet exact;
  for (const DimId id : kernel.dims.ids()) {
    const Dim& dim = kernel[id];
    if (dim.twin_of) exact |= {id, dim.twin_of};
    if (dim.extent) exact |= DimSet{id} | ir::extents_in(*dim.extent);
    if (dim.wave_by) exact.insert(id);
    for (const std::optional<Formula>& size : {dim.split_by, dim.step_by, dim.wave_by, dim.derived_step})
      exact |= size ? ir::extents_in(*size) : DimSet{};
  }
  for (const ir::Condition& requirement : kernel.requirements) exact |= ir::extents_in(requirement.formula);
  walk(kernel, kernel.body, [&](OpId id) {
    const Op& op = kernel[id];
    if (may_be_product(kernel, op) || op.code == Opcode::Gather || op.code == Opcode::Inverse)
      exact |= span_of(kernel, op);
    if (op.code == Opcode::TopK) exact.insert(op.attributes.dims[1]);
  });
  // Other axes, such as those of a window, take few extents and gain most from short tiles.
  DimSet rows;
  for (const ir::Param& param : kernel.params) {
    if (!param.declared.dims.empty()) rows.insert(DimId(param.declared.dims.back()));
  }
  return rows - exact;
}

ir::ExtentClass class_of_extent(const Kernel& kernel, DimId dim, int64_t extent) {
  const int64_t vector = vector_along(kernel, dim);
  if (is_usual(extent) || (extent == vector && vector > 1)) return {extent, extent};
  const bool is_short = extent < kShortestShiftedRow;
  const bool takes_half_vectors = is_short && extent > kShortRow && 2 * extent % vector == 0;
  const int64_t divisor = extent % vector == 0 ? vector : takes_half_vectors ? vector / 2 : 1;
  // The tile of a misaligned row starts up to a vector before it.
  const int64_t spare = is_short || divisor == vector ? 0 : vector - 1;
  int64_t below = 0;
  int64_t bound = divisor > 1 ? kShortRow : kShortestClass;
  while (bound - spare < extent) below = std::exchange(bound, next_bound(bound));
  return {below > kShortestShiftedRow ? below - spare + 1 : below + 1, bound - spare, divisor};
}

}  // namespace tkw::analysis
