#include "compiler/gradient/inverses.h"

namespace tkw::gradient {
namespace {

/// Tiles with the dimensions of an `Inverse`, and products of them in the type of its own.
class Matrices {
 public:
  Matrices(Algebra& b, const Op& inverse)
      : b_(b),
        rows_(inverse.attributes.dims[0]),
        columns_(inverse.attributes.dims[1]),
        element_(b.element(inverse.operands[0])),
        dims_(b.dims(inverse.result())) {}

  ValueId below_diagonal(ValueId x) { return b_.masked(b_.less(b_.position(columns_), b_.position(rows_)), x); }

  /// `-t x t`, or the same with the transpose of `t`.
  ValueId between(ValueId t, ValueId x, bool transposes) {
    const std::optional<Formula>& extent = b_.kernel[rows_].extent;
    const DimId terms = b_.spare_dim(
        "K", extent && extent->as_integer() ? *extent : Formula::leaf(Formula::Kind::Extent, rows_.index), dims_);
    const ValueId left = transposes ? renamed(t, columns_, rows_) : renamed(t, rows_, columns_);
    const ValueId right = transposes ? renamed(t, columns_, terms) : renamed(t, terms, columns_);
    const ValueId half = b_.product(left, renamed(x, columns_, terms), {columns_});
    return b_.apply(Opcode::Neg, {b_.product(b_.convert(half, element_), right, {terms})});
  }

 private:
  ValueId renamed(ValueId x, DimId rows, DimId columns) {
    x = b_.broadcast(b_.convert(x, element_), dims_);
    if (rows == rows_ && columns == columns_) return x;
    return b_.value(Opcode::Gather, {x, b_.like(x, 0), b_.position(rows), b_.position(columns)},
                    {element_, (dims_ - DimSet{rows_, columns_}) | DimSet{rows, columns}}, {.dims = {rows_, columns_}});
  }

  Algebra& b_;
  DimId rows_;
  DimId columns_;
  Element element_;
  DimSet dims_;
};

}  // namespace

ValueId tangent_of_inverse(Algebra& b, const Op& inverse, ValueId tangent) {
  Matrices matrices(b, inverse);
  return matrices.between(inverse.result(), matrices.below_diagonal(tangent), false);
}

ValueId gradient_of_inverse(Algebra& b, const Op& inverse, ValueId gradient) {
  Matrices matrices(b, inverse);
  // What is on or above the diagonal of the result is a constant.
  return matrices.below_diagonal(matrices.between(inverse.result(), matrices.below_diagonal(gradient), true));
}

}  // namespace tkw::gradient
