#pragma once

#include "compiler/gradient/adjoint.h"
#include "compiler/gradient/storage.h"

namespace tkw::gradient {

/// Writes the products that the gradients of products are, and decides what of their operands goes through memory.
///
/// A workgroup computes its operands again for each tile of the result. So an operand that is no larger than a tensor
/// is kept. A larger one, such as the weights of attention, is made from another product on chip, which pays only while
/// one tile can span the *sides*: the dimensions of the result that this operand lacks. An operand within a step of a
/// recurrence counts as large.
class ProductWriter {
 public:
  /// If it `keeps_all` then the larger operands are kept too.
  ProductWriter(Algebra& b, Storage& storage, bool keeps_all) : b_(b), storage_(storage), keeps_all_(keeps_all) {}

  /// The gradient of operand `i` of an `Mma`, given that of its result.
  Adjoint operator()(const Op& product, int i, Adjoint gradient);

  DimSet sides() const { return sides_; }

 private:
  bool is_narrowed(ValueId x) const;
  void place(ValueId operand, DimSet sides, DimSet over);

  Algebra& b_;
  Storage& storage_;
  bool keeps_all_;
  DimSet sides_;
};

}  // namespace tkw::gradient
