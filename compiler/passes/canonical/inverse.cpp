#include "compiler/passes/canonical/inverse.h"

#include <algorithm>

namespace tkw::passes {
namespace {

class Inverter {
 public:
  Inverter(Builder& b, DimId rows, DimId columns)
      : b_(b), rows_(rows), columns_(columns), side_(std::min(b.kernel[rows].size, b.kernel[columns].size)) {}

  ValueId run(ValueId a) {
    const Type type = b_.kernel.type(a);
    const Element wide = type.element == Element::F64 ? Element::F64 : Element::F32;
    const ValueId is_below = b_.apply(Opcode::Lt, {iota(columns_), iota(rows_)});
    const ValueId lower = or_zero(is_below, a);
    const ValueId pairs = or_zero(joins(columns_, 1), b_.convert(lower, wide));
    ValueId t = b_.apply(Opcode::Sub, {b_.convert(b_.apply(Opcode::Eq, {iota(rows_), iota(columns_)}), wide), pairs});
    if (side_ <= 2) return t;

    const DimId terms = helper_dim(b_.kernel, "terms", side_);
    b_.kernel[terms].padded = 0;  // That is for `pad` to say.
    const ValueId e = renamed(lower, columns_, terms);
    const Type product{wide, (type.dims - DimSet{columns_}) | DimSet{terms}};
    for (int block = 2; block < side_; block *= 2) {
      const ValueId narrow = or_zero(exists(columns_), b_.convert(t, type.element));
      const ValueId te =
          b_.value(Opcode::Mma, {narrow, e, b_.broadcast(b_.constant(wide, 0.0), product.dims)}, product);
      // The blocks of `t` lie on the diagonal, so those of `e` can be picked out of the product.
      const ValueId left = b_.convert(or_zero(joins(terms, block), b_.apply(Opcode::Neg, {te})), type.element);
      t = b_.value(Opcode::Mma, {left, renamed(narrow, terms, columns_), t}, {wide, type.dims});
    }
    return t;
  }

 private:
  ValueId iota(DimId dim) { return b_.leaf(Opcode::Iota, dim); }
  ValueId exists(DimId dim) { return b_.apply(Opcode::Lt, {iota(dim), b_.i32(side_)}); }

  ValueId or_zero(ValueId condition, ValueId x) {
    return b_.apply(Opcode::Select, {condition, x, b_.constant(b_.kernel.type(x).element, 0.0)});
  }

  /// Whether a row and a column lie in the two halves of one block of twice this size.
  ValueId joins(DimId columns, int block) {
    const ValueId apart = b_.apply(Opcode::And, {b_.apply(Opcode::Xor, {iota(rows_), iota(columns)}), b_.i32(-block)});
    return b_.apply(Opcode::Eq, {apart, b_.i32(block)});
  }

  /// `x` with other names for its rows and its columns, and zeros in their padding.
  ValueId renamed(ValueId x, DimId rows, DimId columns) {
    const Type type = b_.kernel.type(x);
    std::vector<ValueId> operands = {x, b_.constant(type.element, 0.0)};
    Attributes attributes;
    for (const auto& [from, to] : {std::pair(rows_, rows), std::pair(columns_, columns)}) {
      if (from == to) continue;
      attributes.dims.push_back(from);
      operands.push_back(b_.convert(b_.apply(Opcode::Min, {iota(to), b_.i32(side_ - 1)}), Element::I64));
    }
    const DimSet dims = (type.dims - DimSet{rows_, columns_}) | DimSet{rows, columns};
    const ValueId moved = b_.value(Opcode::Gather, std::move(operands), {type.element, dims}, std::move(attributes));
    return or_zero(b_.apply(Opcode::And, {exists(rows), exists(columns)}), moved);
  }

  Builder& b_;
  DimId rows_;
  DimId columns_;
  int side_;
};

}  // namespace

ValueId unit_lower_inverse(Builder& builder, ValueId a, DimId rows, DimId columns) {
  return Inverter(builder, rows, columns).run(a);
}

}  // namespace tkw::passes
