#include "compiler/driver/specialise.h"

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/extent_classes.h"
#include "compiler/analysis/misalignment.h"
#include "compiler/driver/batch_layout.h"
#include "compiler/ir/mappable.h"
#include "compiler/support/arithmetic.h"
#include "compiler/target/target.h"

namespace tkw {
namespace {

constexpr int kWordBytes = 4;

int elements_in(int bytes, Element element) { return std::max(8 * bytes / bits_of(element), 1); }

ir::TensorFacts dense_facts(const Parameter& tensor) {
  const int rank = static_cast<int>(tensor.dims.size());
  if (rank == 0) return {};
  const ir::Congruence aligned{.modulus = elements_in(kVectorBytes, tensor.element)};
  ir::TensorFacts facts{.contiguous = rank - 1, .address = aligned, .mappable = true};
  facts.strides.assign(rank - 1, aligned);
  facts.strides.emplace_back();
  return facts;
}

std::optional<int> contiguous_axis(const TensorView& view) {
  const int first = bits_of(view.element) == 4 ? std::max(view.rank - 1, 0) : 0;
  for (int axis = view.rank - 1; axis >= first; --axis) {
    if (view.strides[axis] == 1) return axis;
  }
  return std::nullopt;
}

bool is_within(int64_t value, symbolic::Range range) { return value >= range.min && value <= range.max; }

bool is_mappable(const TensorView& view, symbolic::Range extents) {
  for (int axis = 0; axis < view.rank; ++axis) {
    const int64_t extent = view.extents[axis] * (bits_of(view.element) == 4 && axis + 1 == view.rank ? 2 : 1);
    const int64_t stride = element_stride(view, axis);
    if (!is_within(extent, extents) || !is_within(stride, ir::kMappableStride)) return false;
  }
  return true;
}

/// The residue modulo a vector if `exact`, otherwise only whether `count` fills whole vectors, or whole words.
ir::Congruence congruence_of(int64_t count, Element element, bool exact) {
  const int vector = elements_in(kVectorBytes, element);
  const auto residue = static_cast<int>(floor_mod(count, vector));
  if (exact || residue == 0) return {.modulus = vector, .residue = residue};
  const int word = elements_in(kWordBytes, element);
  return {.modulus = residue % word == 0 ? word : 1};
}

/// Of a tensor with a batch dimension, whose rows have that length: see batch_layout.h.
ir::TensorFacts batched_facts(const Parameter& tensor, DimSet batch, int64_t row) {
  const std::optional<ir::ExtentClass> aligned = aligned_rows(tensor, batch);
  if (aligned && row >= aligned->least && row % aligned->divisor == 0) return dense_facts(tensor);
  ir::TensorFacts facts{.strides = std::vector<ir::Congruence>(tensor.dims.size())};
  if (aligned && row > 1) facts.contiguous = static_cast<int>(tensor.dims.size()) - 1;
  return facts;
}

/// Leaves of `dense` only what holds for every batch.
void generalise_over_batch(const ir::Kernel& kernel, DimSet batch, ir::Facts& dense) {
  for (auto& [id, facts] : dense.tensors) {
    if (!is_batched(kernel[id], batch)) continue;
    const DimId row(kernel[id].dims.back());
    const std::optional<int64_t> length = kernel[row].extent ? kernel[row].extent->as_integer() : std::nullopt;
    const std::optional<ir::ExtentClass> aligned = aligned_rows(kernel[id], batch);
    if (length || !aligned) {
      facts = batched_facts(kernel[id], batch, length.value_or(0));
    } else if (aligned->divisor > dense.extents[row].divisor) {
      dense.extents[row] = *aligned;
    }
  }
}

}  // namespace

std::vector<ir::Facts> facts_ahead_of_time(const ir::Kernel& kernel) {
  ir::Facts dense;
  for (const ir::ParamId id : kernel.params.ids()) {
    if (!kernel[id].is_tensor) continue;
    dense.tensors[id] = dense_facts(kernel[id]);
    for (const int dim : kernel[id].dims) {
      const std::optional<Formula>& extent = kernel[DimId(dim)].extent;
      if (extent && extent->as_integer().value_or(1) <= 0) dense.tensors[id].mappable = false;
    }
    if (kernel[id].dims.empty()) continue;
    const std::optional<Formula>& row = kernel[DimId(kernel[id].dims.back())].extent;
    if (row && row->as_integer().value_or(0) % ir::row_unit_if_mappable(kernel, id) != 0)
      dense.tensors[id].mappable = false;
  }
  if (const DimSet batch = analysis::batch_dims(kernel); !batch.empty()) {
    generalise_over_batch(kernel, batch, dense);
    return {dense, {}};
  }
  // Rows of a static length that is no multiple of a vector are misaligned when packed, but by known amounts.
  ir::Facts packed = dense;
  for (auto& [id, tensor] : packed.tensors) {
    const std::vector<int>& dims = kernel[id].dims;
    if (dims.size() < 2 || bits_of(kernel[id].element) < 8 || !ir::is_whole(kernel, DimId(dims.back()))) continue;
    const std::optional<Formula>& length = kernel[DimId(dims.back())].extent;
    if (!length || !length->as_integer()) continue;
    const ir::Congruence row = congruence_of(*length->as_integer(), kernel[id].element, true);
    if (row.residue == 0) continue;
    std::fill(tensor.strides.begin(), tensor.strides.end() - 2, ir::Congruence{});
    tensor.strides[dims.size() - 2] = row;
  }
  if (packed == dense) return {dense, {}};
  return {dense, packed, {}};
}

Specialiser::Specialiser(const ir::Kernel& kernel)
    : kernel_(kernel),
      mappable_extents_(ir::mappable_extents(kernel)),
      classed_(analysis::classed_dims(kernel)),
      batch_(analysis::batch_dims(kernel)) {
  for (const DimId dim : ir::tile_dims(kernel)) {
    if (ir::is_whole(kernel, dim)) whole_.insert(kernel.original(dim));
  }
  for (const ir::ParamId id : kernel.params.ids()) {
    row_units_.push_back(ir::row_unit_if_mappable(kernel, id));
    apart_.push_back(ir::apart_if_mappable(kernel, id));
  }
}

ir::Facts Specialiser::facts_met(const Binding& binding, DimSet classed) const {
  ir::Facts facts;
  DimSet inexact;
  for (const DimId dim : whole_ - batch_) {
    if (const std::optional<Formula>& declared = kernel_[dim].extent; declared && declared->as_integer()) continue;
    const int64_t extent = binding.extents[dim.index];
    const ir::ExtentClass& known = facts.extents[dim] =
        classed.contains(dim) ? analysis::class_of_extent(kernel_, dim, extent) : ir::ExtentClass{extent, extent};
    if (known.least < known.most) inexact.insert(dim);
  }
  for (const ir::ParamId id : kernel_.params.ids()) {
    if (!kernel_[id].is_tensor) continue;
    const TensorView& view = binding.tensor(id.index);
    ir::TensorFacts& tensor = facts.tensors[id];
    const auto is_apart = [&](ir::ParamId other) { return binding.tensor(other.index).address != view.address; };
    if (is_batched(kernel_[id], batch_)) {
      tensor = batched_facts(kernel_[id], batch_, binding.extents[kernel_[id].dims.back()]);
      tensor.mappable =
          tensor.mappable && is_mappable(view, mappable_extents_) && std::ranges::all_of(apart_[id.index], is_apart);
      continue;
    }
    tensor.strides.resize(view.rank);
    tensor.contiguous = contiguous_axis(view);
    // Without a contiguous axis each element is accessed alone, and nothing more is of use.
    if (!tensor.contiguous) continue;
    const int row = kernel_[id].dims[*tensor.contiguous];
    tensor.mappable = is_mappable(view, mappable_extents_) && binding.extents[row] % row_units_[id.index] == 0 &&
                      std::ranges::all_of(apart_[id.index], is_apart);
    // Rows of one length have few residues between them.
    const bool exact = whole_.contains(kernel_.original(DimId(row)));
    const auto elements = static_cast<int64_t>(view.address % kVectorBytes) * 8 / bits_of(view.element);
    tensor.address = congruence_of(elements, view.element, exact);
    for (int axis = 0; axis < view.rank; ++axis) {
      if (axis == tensor.contiguous) continue;
      const int64_t stride = element_stride(view, axis);
      tensor.strides[axis] = congruence_of(stride, view.element, exact);
      if (!inexact.contains(DimId(row)) || stride != binding.extents[row]) continue;
      // The stride varies within the class, as the extent does.
      const ir::ExtentClass& known = facts.extents.at(DimId(row));
      const int vector = elements_in(kVectorBytes, view.element);
      tensor.strides[axis] = {.modulus = std::min(static_cast<int>(known.divisor), vector)};
      if (known.divisor < vector && known.least > analysis::kShortestShiftedRow) tensor.packed = axis;
    }
  }
  return facts;
}

}  // namespace tkw
