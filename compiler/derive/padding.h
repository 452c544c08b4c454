#pragma once

#include <map>
#include <set>

#include "compiler/ir/builder.h"

namespace tkw::derive {

/// Makes ragged dimensions as long as their limits, in a kernel whose one block is being rebuilt. What lay past the
/// extent is masked, as by a `where`:
///
///     dim N = lengths upto L;                dim N = L;
///     y = sum(x[L: @N], N);      becomes     y = sum(@N < lengths ? x[L: @N] : 0, N);
class Padding {
 public:
  explicit Padding(ir::Builder& b) : b_(b) {}

  /// Takes the place of this `Ragged`.
  void open(const ir::Op& ragged);
  /// The same, for an extent that need not be within the limit.
  void open(DimId dim, ir::ValueId extent) { extents_[dim] = extent; }
  /// Of any dimension, as it was.
  ir::ValueId extent(DimId dim);
  bool pads(DimId dim) const { return extents_.contains(b_.kernel.original(dim)); }

  /// The identity of `combiner` wherever one of `dims` is past its extent.
  ir::ValueId masked(ir::ValueId x, DimSet dims, ir::Opcode combiner);
  /// Changes the operands of an operation that is yet to be appended, so that it ignores such elements.
  void mask_operands(ir::Op& op);
  /// What is to stand for result `i` of an operation that has just been appended.
  ir::ValueId masked_result(const ir::Op& op, size_t i);

 private:
  /// `condition`, and that all of `dims` are within their extents.
  ir::ValueId within(ir::ValueId condition, DimSet dims);
  /// -1 for one that is past the extent.
  ir::ValueId unless_past(ir::ValueId position, DimId dim);

  ir::Builder& b_;
  std::map<DimId, ir::ValueId> extents_;
  std::set<ir::ValueId> reads_;  ///< They are 0 past every extent.
};

}  // namespace tkw::derive
