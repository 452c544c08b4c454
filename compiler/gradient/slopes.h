#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/refusal.h"

/// The derivatives that both modes share.
namespace tkw::gradient {

/// How an element of a result changes with an element of an operand: by the product of `factors`, negated or not,
/// where `condition` holds, and elsewhere not at all. A missing condition always holds.
struct Slope {
  std::vector<ValueId> factors;
  bool is_negated = false;
  ValueId condition;
};

/// Of an elementwise operation, by its operand `i`; nothing where that is zero. `y` stands for the result. Throws a
/// `Refusal` if there is no derivative.
std::optional<Slope> slope_of(Algebra& b, const Op& op, size_t i, ValueId y);

/// Whether computing `x` again gives the same bits. A sum that runs in each pass along `dims` need not.
bool is_steady(const Kernel& graph, ValueId x, DimSet dims);
ValueId is_finite(Algebra& b, ValueId x);

/// That of an elementwise operation. `of` gives that of an operand which `is_varied`. A missing tangent is zero.
ValueId tangent_of_elementwise(Algebra& b, const Op& op, const std::function<bool(ValueId)>& is_varied,
                               const std::function<ValueId(ValueId)>& of);
/// The tangent of a result, from that of one operand. It leaves out the sign.
ValueId times_slope(Algebra& b, const Slope& slope, ValueId tangent);

/// Of a `Reduce`, by each of its terms.
Slope slope_of_reduction(Algebra& b, const Op& reduce);

/// For each element of a running maximum or minimum, the position that it came from.
ValueId sources_of_running_maximum(Algebra& b, const Op& scan);

/// A running product cannot be divided by a factor of zero, so its derivatives take the zeros one by one. Only the
/// first shows in a first derivative, and only two in a second.
class Zeros {
 public:
  Zeros(Algebra& b, const Op& scan);

  ValueId is_zero() const { return is_zero_; }
  /// Whether this factor is the `n`th zero, from 1.
  ValueId is_nth(int n) const { return b_.both(is_zero_, b_.equal(count_, b_.i32(n))); }
  /// Whether there are `n` up to here.
  ValueId has(int n) const { return b_.apply(Opcode::Le, {b_.i32(n), count_}); }
  /// The running product without the first `n`.
  ValueId product_without(int n) const;
  /// From the first zero on, that factor.
  ValueId first() const { return b_.scan(Opcode::Add, b_.masked(is_nth(1), x_), dim_, reversed_); }
  /// Stands for the slope by the third zero or a later one. It and its derivative are 0, and the next is NaN.
  ValueId slope_of_rest() const;

 private:
  Algebra& b_;
  ValueId x_;
  DimId dim_;
  bool reversed_;
  ValueId is_zero_;
  ValueId count_;
};

/// `y`, with the derivatives of `model`.
ValueId varying_as(Algebra& b, ValueId y, ValueId model);

/// The type in which a product of operands of this type takes a gradient. Eight bits are too few for one.
constexpr Element gradient_operand_type(Element operand) { return bits_of(operand) == 8 ? Element::BF16 : operand; }

Refusal refusal_of_atomic_extremum(const Op& atomic);

}  // namespace tkw::gradient
