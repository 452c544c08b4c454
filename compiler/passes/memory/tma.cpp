#include "compiler/passes/memory/tma.h"
#include "compiler/analysis/accesses.h"

#include <algorithm>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/aliasing.h"

namespace tkw::passes {
namespace {

constexpr int kMostAxes = 5;
constexpr int kLongestSide = 256;
constexpr int kLongestStep = 8;
constexpr int kMostBoxes = 32;
constexpr int kBoxAlignment = 128;

std::optional<Obstacle> tensor_obstacle(const Parameter& tensor, const TensorFacts& facts) {
  if (std::ssize(tensor.dims) > kMostAxes) return Obstacle{"it has more than five axes", "merge some of them"};
  if (!facts.mappable || !facts.contiguous) return kNotContiguous;
  return is_vector_aligned(tensor, facts) ? std::nullopt : std::optional(kMisaligned);
}

/// Extends the box `side` times along `dim`, if a further axis then advances while the others stand still. Only a load
/// can skip elements, and not within a row.
bool extend_box(Indexing& indexing, const Op& access, Transfer& transfer, DimId dim, int side) {
  const int done = transfer.box.contains(dim) ? transfer.box.at(dim) : 1;
  const int longest_step = transfer.axes.empty() || writes_global(access.code) ? 1 : kLongestStep;
  std::map<int, int64_t> steps;
  for (int axis = 0; axis < std::ssize(indices_of(access)); ++axis) {
    const int64_t step = indexing.step_in_runs(indices_of(access)[axis], dim, done * side, done).value_or(-1);
    if (step < 0 || step > longest_step) return false;
    if (step > 0) steps[axis] = step;
  }
  if (steps.size() != 1) return false;
  const auto [axis, step] = *steps.begin();
  if ((step > 1 && side * step > kLongestSide) || std::ranges::count(transfer.axes, axis) > 0) return false;
  transfer.box[dim] = done * side;
  transfer.axes.push_back(axis);
  transfer.sides.push_back(side);
  transfer.steps.push_back(static_cast<int>(step));
  return true;
}

/// The largest box that is one piece of the shared tile, and a box of the tensor. A fused dimension takes several axes.
Transfer largest_box(Indexing& indexing, const Op& access, const Layout& shared) {
  Transfer transfer{.method = Transfer::Method::Tma};
  for (const Factor& factor : shared[Axis::Offset]) {
    int packing = run_length(shared, Axis::Register, factor.dim);
    if (factor.stride != packing) break;
    for (int left = factor.size, side = 0; left > 1; left /= side, packing = 1) {
      side = std::min(left, kLongestSide);
      while (side > 1 && (left % side != 0 || !extend_box(indexing, access, transfer, factor.dim, side * packing)))
        --side;
      if (side == 1) return transfer;
    }
  }
  return transfer;
}

}  // namespace

int box_bytes(const Transfer& transfer, Element element) {
  int bits = bits_of(element);
  for (const auto& [dim, side] : transfer.box) bits *= side;
  return bits / 8;
}

TmaFit fit_tma(const Kernel& kernel, const Context& context, Indexing& indexing, const Op& access,
               const Layout& shared) {
  const Parameter& tensor = kernel[access.attributes.param];
  const TensorFacts& facts = context.known.tensor(access.attributes.param);
  if (!context.target.tma) return {.obstacle = {"the target has no TMA"}};
  if (const std::optional<Obstacle> obstacle = tensor_obstacle(tensor, facts)) return {.obstacle = *obstacle};
  if (!is_true(kernel, access.operands[kMaskOperand])) return {.obstacle = kMasked};
  const bool loads = access.code == Opcode::Load || access.code == Opcode::CopyIn;
  if (loads && !fills_with_zero_bits(kernel, access)) return {.obstacle = kFillsWithZero};

  const Transfer transfer = largest_box(indexing, access, shared);
  if (transfer.box.empty())
    return {
        .obstacle = {"its subscripts do not describe a box", "subscript each dimension by a position plus a scalar"}};
  const Factor row = shared[Axis::Offset].front();
  if (!transfer.box.contains(row.dim) || transfer.axes[0] != facts.contiguous) {
    return {
        .obstacle = {
            "the tile's rows do not run along the tensor's contiguous axis",
            "make the dimension that the product sums over contiguous: only 16-bit operands can be read transposed"}};
  }
  const int bits = bits_of(tensor.element);
  const int vector = 8 * kVectorBytes / bits;
  const int side = transfer.sides[0];
  const Expr start = indexing.at_run_start(indices_of(access)[*facts.contiguous], row.dim, side);
  if (side % vector != 0 || !start.is_multiple_of(vector) ||
      (shared.swizzle_bytes != 0 && side * bits / 8 != shared.swizzle_bytes)) {
    return {.obstacle = {"the tile's rows do not start and end on multiples of 16 bytes",
                         "make the tile size and any offset multiples of 16 bytes"}};
  }
  const int bytes = box_bytes(transfer, tensor.element);
  const int boxes = tile_bytes(tensor.element, shared) / bytes;
  const int alignment = std::max(kBoxAlignment, 8 * shared.swizzle_bytes);
  if (boxes > kMostBoxes || (boxes > 1 && bytes % alignment != 0)) {
    return {.obstacle = {"its subscripts break the tile into too small boxes",
                         "gather in runs of a static length, of at least 8 rows"}};
  }
  return {transfer};
}

}  // namespace tkw::passes
