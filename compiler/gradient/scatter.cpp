#include "compiler/gradient/scatter.h"

#include <algorithm>
#include <utility>

#include "compiler/gradient/inversion.h"
#include "compiler/gradient/substitution.h"
#include "compiler/ir/structure.h"

namespace tkw::gradient {
namespace {

constexpr int64_t kMostCompared = 32;

/// Whether `x` is zero wherever `position` is outside `dim`, because it is read from there.
bool vanishes_outside(const Algebra& b, ValueId x, ValueId position, DimId dim) {
  const Op& op = b.kernel.def(x);
  if (op.code == Opcode::Convert) return vanishes_outside(b, op.operands[0], position, dim);
  // What is computed from the zeros that reads give there may be a NaN.
  const auto is_read = [&](ValueId operand) { return b.kernel.def(operand).code == Opcode::Load; };
  if (is_plain_product(b.kernel, op) && std::ranges::all_of(std::span(op.operands).first(2), is_read))
    return vanishes_outside(b, op.operands[0], position, dim) || vanishes_outside(b, op.operands[1], position, dim);
  return is_read_along(b, x, position, dim);
}

/// One gradient on its way from the positions of a read to those of its tensor, an axis at a time.
class Scattering {
 public:
  Scattering(const Scatterer& with, Adjoint gradient, Subscripts read)
      : with_(with), gradient_(std::move(gradient)), read_(std::move(read)) {
    for (size_t i = 0; i < read_.axes.size(); ++i) {
      all_axes_.insert(read_.axes[i]);
      if (read_.indices[i] == b_.position(read_.axes[i])) solved_.insert(read_.axes[i]);
    }
  }

  Adjoint run() {
    for (size_t i = 0; i < read_.axes.size(); ++i) {
      if (!solved_.contains(read_.axes[i])) invert_axis(i);
    }
    for (size_t i = 0; i < read_.axes.size(); ++i) {
      if (solved_.contains(read_.axes[i])) continue;
      if (!with_.is_deterministic && !is_cheap_to_compare(read_.indices[i])) return add_atomically();
    }
    for (size_t i = 0; i < read_.axes.size(); ++i) {
      const DimId axis = read_.axes[i];
      if (solved_.contains(axis)) continue;
      vacate(axis);
      gradient_.conditions.insert(b_.equal(b_.position(axis), read_.indices[i]));
      solved_.insert(axis);
    }
    return summed(b_, gradient_, read_.span - solved_);
  }

 private:
  void apply(Substitution& substitution) {
    gradient_ = substitution(gradient_);
    for (ValueId& index : read_.indices) index = substitution(index);
  }

  /// A few comparisons for each element pay, where an `atomic` would need a temp for a tile that is only ever on chip.
  bool is_cheap_to_compare(ValueId index) const {
    const auto is_as_large = [&](const Op& op) {
      return op.code == Opcode::Load && b_.dims(op.result()).contains(all_axes_);
    };
    const int64_t most = with_.storage.fits(all_axes_) || ir::any_op(b_.kernel, is_as_large) ? 0 : kMostCompared;
    int64_t count = 1;
    for (const DimId dim : b_.dims(index) - solved_) {
      const std::optional<Formula>& extent = b_.kernel[dim].extent;
      const std::optional<int64_t> known = extent ? extent->as_integer() : std::nullopt;
      if (!known || *known > most || (count *= std::max<int64_t>(*known, 1)) > most) return false;
    }
    return true;
  }

  /// Renames a dimension of the read that is also an axis of the tensor, so that it can stand for that axis.
  void vacate(DimId axis) {
    if (!read_.span.contains(axis)) return;
    const ir::Dim& dim = b_.kernel[axis];
    const Formula extent =
        dim.extent && dim.extent->as_integer() ? *dim.extent : Formula::leaf(Formula::Kind::Extent, axis.index);
    const DimId other = b_.spare_dim(dim.name, extent, read_.span | all_axes_);
    Substitution renaming(b_, with_.storage, {{axis, b_.position(other)}});
    apply(renaming);
    read_.span = (read_.span - DimSet{axis}) | DimSet{other};
    if (long_dims_.contains(axis)) long_dims_.insert(other);
  }

  void invert_axis(size_t i) {
    const DimId axis = read_.axes[i];
    const auto solve = [&] {
      return invert(b_, read_.indices[i], axis, read_.span - solved_, long_dims_, read_.span | all_axes_);
    };
    std::optional<Inversion> inversion = solve();
    if (inversion && read_.span.contains(axis) && !inversion->positions.contains(axis)) {
      vacate(axis);
      inversion = solve();
    }
    if (!inversion) return;
    if (!inversion->added.empty()) {
      const auto& [dim, position] = *inversion->positions.begin();
      with_.storage.regroupings.push_back({dim, position, read_.indices[i], axis, !inversion->leading});
    }
    Substitution substitution(b_, with_.storage, inversion->positions);
    substitution.assume(read_.indices[i], b_.position(axis));
    apply(substitution);
    for (const auto& each : inversion->positions) read_.span = read_.span - DimSet{each.first};
    read_.span |= inversion->added | DimSet{axis};
    solved_.insert(axis);

    const ValueId position = inversion->leading ? inversion->positions.at(inversion->leading) : ValueId();
    ValueId holds = inversion->condition;
    if (position &&
        (!vanishes_outside(b_, gradient_.value, position, inversion->leading) || !gradient_.factors.empty())) {
      if (!inversion->is_natural) holds = b_.both(holds, b_.apply(Opcode::Le, {b_.i64(0), position}));
      holds = b_.both(holds, b_.less(position, b_.extent(inversion->leading)));
    } else if (position) {
      gradient_.has_gaps = true;
    }
    if (holds && !b_.is_number(holds, 1)) gradient_.conditions.insert(holds);
  }

  Adjoint add_atomically() {
    DimSet indexed;
    for (const ValueId index : read_.indices) indexed |= b_.dims(index);
    const ValueId data = settled(b_, summed(b_, gradient_, read_.span - indexed));
    const ParamId tensor = with_.storage.accumulate(read_.axes, data, read_.indices);
    return {.value = b_.load(tensor, b_.own_positions(tensor)), .has_gaps = true};
  }

  const Scatterer& with_;
  Algebra& b_ = with_.b;
  DimSet long_dims_ = with_.long_dims;
  Adjoint gradient_;
  Subscripts read_;
  DimSet all_axes_;
  DimSet solved_;  ///< The axes that the gradient has at their own positions.
};

}  // namespace

bool is_read_along(const Algebra& b, ValueId x, ValueId position, DimId dim) {
  const Op& op = b.kernel.def(x);
  if (op.code != Opcode::Load || !b.is_number(op.operands[ir::kDataOperand], 0)) return false;
  const std::vector<int>& axes = b.kernel[op.attributes.param].dims;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis] == dim.index && ir::indices_of(op)[axis] == position) return true;
  }
  return false;
}

Adjoint Scatterer::operator()(Adjoint gradient, Subscripts read) const {
  return Scattering(*this, std::move(gradient), std::move(read)).run();
}

}  // namespace tkw::gradient
