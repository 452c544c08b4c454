#include "compiler/infer/tma.h"

#include <algorithm>

namespace tkw::infer {
namespace {

constexpr int kMostAxes = 5;
constexpr int kLongestSide = 256;
constexpr int kMostBoxes = 32;
constexpr int kBoxAlignment = 128;

std::optional<Obstacle> tensor_obstacle(const Parameter& tensor, const TensorFacts& facts) {
  if (bits_of(tensor.element) < 8) return Obstacle{"its elements are smaller than a byte"};
  if (std::ssize(tensor.dims) > kMostAxes) return Obstacle{"it has more than five axes", "merge some of them"};
  if (!facts.mappable || !facts.contiguous) return kNotContiguous;
  return is_vector_aligned(tensor, facts) ? std::nullopt : std::optional(kMisaligned);
}

/// The one axis that advances with `dim` throughout runs of `side`, while the others stand still.
std::optional<int> axis_along(Indexing& indexing, const Op& access, DimId dim, int side) {
  std::optional<int> found;
  for (int axis = 0; axis < std::ssize(indices_of(access)); ++axis) {
    const std::optional<int64_t> step = indexing.step_in_runs(indices_of(access)[axis], dim, side);
    if (step == 0) continue;
    if (step != 1 || found) return std::nullopt;
    found = axis;
  }
  return found;
}

/// The largest box that is one piece of the shared tile, and a box of the tensor.
Transfer largest_box(Indexing& indexing, const Op& access, const Layout& shared) {
  Transfer transfer{.method = Transfer::Method::Tma};
  for (const Factor& factor : shared[Axis::Offset]) {
    if (factor.stride != 1) break;
    int side = std::min(factor.size, kLongestSide);
    for (; side > 1; --side) {
      if (factor.size % side != 0) continue;
      const std::optional<int> axis = axis_along(indexing, access, factor.dim, side);
      if (!axis || std::ranges::any_of(transfer.axes, [&](const auto& taken) { return taken.second == *axis; }))
        continue;
      transfer.box[factor.dim] = side;
      transfer.axes[factor.dim] = *axis;
      break;
    }
    if (side < factor.size) break;
  }
  return transfer;
}

}  // namespace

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

int box_volume(const Transfer& transfer) {
  int volume = 1;
  for (const auto& [dim, side] : transfer.box) volume *= side;
  return volume;
}

TmaFit fit_tma(const Kernel& kernel, const Context& context, Indexing& indexing, const Op& access,
               const Layout& shared) {
  const Parameter& tensor = kernel[access.attributes.param];
  const TensorFacts& facts = context.known.tensor(access.attributes.param);
  if (!context.target.tma) return {.obstacle = {"the target has no TMA"}};
  if (const std::optional<Obstacle> obstacle = tensor_obstacle(tensor, facts)) return {.obstacle = *obstacle};
  if (!is_true(kernel, access.operands[kMaskOperand])) return {.obstacle = kMasked};
  const bool loads = access.code == Opcode::Load || access.code == Opcode::CopyIn;
  if (loads && !is_zero(kernel, access.operands[kDataOperand])) return {.obstacle = kFillsWithZero};

  const Transfer transfer = largest_box(indexing, access, shared);
  if (transfer.box.empty())
    return {
        .obstacle = {"its subscripts do not describe a box", "subscript each dimension by a position plus a scalar"}};
  const Factor row = shared[Axis::Offset].front();
  if (!transfer.box.contains(row.dim) || transfer.axes.at(row.dim) != facts.contiguous) {
    return {
        .obstacle = {
            "the tile's rows do not run along the tensor's contiguous axis",
            "make the dimension that the product sums over contiguous: only 16-bit operands can be read transposed"}};
  }
  const int bytes = shared_bytes_of(tensor.element);
  const int side = transfer.box.at(row.dim);
  const Expr start = indexing.at_run_start(indices_of(access)[*facts.contiguous], row.dim, side);
  if (side * bytes % kVectorBytes != 0 || !start.is_multiple_of(kVectorBytes / bytes) ||
      (shared.swizzle_bytes != 0 && side * bytes != shared.swizzle_bytes)) {
    return {.obstacle = {"the tile's rows do not start and end on multiples of 16 bytes",
                         "make the tile size and any offset multiples of 16 bytes"}};
  }
  const int boxes = shared.size(Axis::Offset) / box_volume(transfer);
  const int alignment = std::max(kBoxAlignment, 8 * shared.swizzle_bytes);
  if (boxes > kMostBoxes || (boxes > 1 && box_volume(transfer) * bytes % alignment != 0)) {
    return {.obstacle = {"its subscripts break the tile into too small boxes",
                         "gather in runs of a static length, of at least 8 rows"}};
  }
  return {transfer};
}

}  // namespace tkw::infer
