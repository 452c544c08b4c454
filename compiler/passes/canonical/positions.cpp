#include "compiler/passes/canonical/positions.h"

namespace tkw::passes {
namespace {

using Kind = Formula::Kind;

int64_t size_or_one(const std::optional<Formula>& size) { return size ? size->as_integer().value() : 1; }

}  // namespace

Positions::Positions(Builder& builder, const LaunchFacts& known)
    : b_(builder), kernel_(builder.kernel), known_(known), misaligned_(find_misalignments(kernel_, known)) {
  for (const auto& [dim, misalignment] : misaligned_) builder.kernel[dim].size += misalignment.period - 1;
}

DimId Positions::as_long_as(DimId dim) const {
  const Dim& own = kernel_[kernel_.original(dim)];
  const bool copies = !own.ragged && own.extent && own.extent->kind == Kind::Extent;
  return copies && !kernel_[kernel_.original(DimId(own.extent->index))].ragged ? as_long_as(DimId(own.extent->index))
                                                                               : kernel_.original(dim);
}

ValueId Positions::extent(DimId dim) {
  dim = as_long_as(dim);
  return kernel_[dim].ragged ? ragged_extents_.at(dim) : b_.leaf(Opcode::Extent, dim);
}

int64_t Positions::step_size(DimId dim) const { return size_or_one(kernel_[dim].step_by); }

ValueId Positions::share_size(DimId dim) {
  if (!kernel_[dim].split_into) return b_.i64(size_or_one(kernel_[dim].split_by));
  const ValueId step = b_.i64(step_size(dim));
  const ValueId tiles = b_.apply(Opcode::CeilDiv, {extent(dim), step});
  // A launch has no more workgroups than this, and saying so keeps the arithmetic within known ranges.
  ValueId groups = b_.apply(Opcode::Max, {host_value(b_, known_, group_count(kernel_, dim)), b_.i64(1)});
  groups = b_.apply(Opcode::Min, {groups, b_.i64(int64_t{1} << 31)});
  return b_.apply(Opcode::Mul, {b_.apply(Opcode::CeilDiv, {tiles, groups}), step});
}

ValueId Positions::share_begin(DimId dim) {
  if (!kernel_[dim].split) return b_.i64(0);
  const ValueId group = b_.leaf(Opcode::Group, dim);
  if (!kernel_[dim].split_into) return b_.apply(Opcode::Mul, {group, share_size(dim)});
  // Clamping changes only where an empty share begins, and gives the product of two unknowns a range.
  const ValueId step = b_.i64(step_size(dim));
  const ValueId tiles = b_.apply(Opcode::CeilDiv, {extent(dim), step});
  const ValueId first = b_.apply(Opcode::Mul, {group, b_.apply(Opcode::Div, {share_size(dim), step})});
  const ValueId clamped = b_.apply(Opcode::Max, {b_.apply(Opcode::Min, {first, tiles}), b_.i64(0)});
  return b_.apply(Opcode::Mul, {clamped, step});
}

ValueId Positions::share_end(DimId dim) {
  if (!kernel_[dim].split) return extent(dim);
  const ValueId begin = share_begin(dim);
  const ValueId end = b_.apply(Opcode::Add, {begin, share_size(dim)});
  return b_.apply(Opcode::Min, {end, extent(dim)});
}

ValueId Positions::steps(DimId dim) {
  const ValueId end = share_end(dim);
  const ValueId length = b_.apply(Opcode::Sub, {end, share_begin(dim)});
  const ValueId steps = b_.apply(Opcode::CeilDiv, {length, b_.i64(step_size(dim))});
  return b_.apply(Opcode::Max, {steps, b_.i64(0)});
}

ValueId Positions::origin(DimId dim) {
  dim = kernel_.original(dim);
  if (const auto found = misaligned_.find(dim); found != misaligned_.end()) {
    ValueId start = b_.i64(found->second.residue);
    for (const auto& [other, coefficient] : found->second.coefficients) {
      const ValueId row = origin(other);
      start = b_.apply(Opcode::Add, {start, b_.apply(Opcode::Mul, {row, b_.i64(coefficient)})});
    }
    if (const DimId packed = found->second.packed) {
      const ValueId row = origin(packed);
      start = b_.apply(Opcode::Add, {start, b_.apply(Opcode::Mul, {row, extent(dim)})});
    }
    return b_.apply(Opcode::Neg, {b_.apply(Opcode::Mod, {start, b_.i64(found->second.period)})});
  }
  const ValueId begin = share_begin(dim);
  if (!kernel_[dim].stepped) return begin;
  return b_.apply(Opcode::Add, {begin, b_.apply(Opcode::Mul, {steps_.at(dim), b_.i64(step_size(dim))})});
}

ValueId Positions::position(DimId dim) {
  const ValueId first = origin(dim);
  if (is_unit(kernel_, dim)) return first;
  return b_.apply(Opcode::Add, {first, b_.convert(b_.leaf(Opcode::Iota, dim), Element::I64)});
}

bool Positions::ends_mid_step(DimId id) const {
  const Dim& dim = kernel_[id];
  return dim.stepped && dim.split && !dim.split_into && size_or_one(dim.split_by) % step_size(id) != 0;
}

/// What cuts a tile short.
ValueId Positions::end_of(DimId dim) { return ends_mid_step(dim) ? share_end(dim) : extent(dim); }

ValueId Positions::last_coordinate(DimId dim) {
  const ValueId end = end_of(kernel_.original(dim));
  const ValueId left = b_.apply(Opcode::Sub, {end, origin(dim)});
  const ValueId count = b_.apply(Opcode::Min, {left, b_.i64(kernel_[dim].size)});
  return b_.apply(Opcode::Add, {count, b_.i64(-1)});
}

ValueId Positions::exists(DimId dim, ValueId position) {
  dim = kernel_.original(dim);
  const ValueId before_end = b_.apply(Opcode::Lt, {position, end_of(dim)});
  if (!misaligned_.contains(dim)) return before_end;
  return b_.apply(Opcode::And, {b_.apply(Opcode::Le, {b_.i64(0), position}), before_end});
}

ValueId Positions::present(DimSet dims, DimSet checked) {
  ValueId all = b_.boolean(true);
  const auto require = [&](ValueId condition) { all = b_.apply(Opcode::And, {all, condition}); };
  for (const DimId dim : dims) {
    const DimId own = kernel_.original(dim);
    // Steps that divide the extent never pass it.
    const bool divides = kernel_[own].stepped && !kernel_[own].ragged && !misaligned_.contains(own) &&
                         known_.extent_divisor(own) % step_size(own) == 0;
    if ((!checked.contains(dim) && !divides) || ends_mid_step(own)) require(exists(dim, position(dim)));
    // The padding of a whole dimension is past its extent already.
    if (is_whole(kernel_, dim)) continue;
    const ValueId coordinates = b_.leaf(Opcode::Iota, dim);
    require(b_.apply(Opcode::Lt, {coordinates, b_.i32(kernel_[dim].size)}));
  }
  return all;
}

ValueId Positions::set_extent(DimId dim, ValueId extent) {
  const ValueId limit = host_value(b_, known_, Formula::leaf(Kind::Extent, dim.index));
  const ValueId not_negative = b_.apply(Opcode::Max, {extent, b_.i64(0)});
  const ValueId clamped = ragged_extents_[dim] = b_.apply(Opcode::Min, {not_negative, limit});
  if (!kernel_[dim].split || kernel_[dim].split_into) return b_.boolean(true);
  return b_.apply(Opcode::Lt, {share_begin(dim), clamped});
}

void Positions::set_step(DimId dim, ValueId step) { steps_[dim] = step; }

}  // namespace tkw::passes
