#pragma once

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

/// Of a `Reduce`, by each of its terms.
Slope slope_of_reduction(Algebra& b, const Op& reduce);

/// For each element of a running maximum, the position that it came from.
ValueId sources_of_running_maximum(Algebra& b, const Op& scan);

/// A running product cannot be divided by a factor of zero. So these say where its first zero is, and what it would be
/// without that one.
struct FirstZero {
  ValueId before;
  ValueId at;
  ValueId product_without;
};
FirstZero first_zero_of(Algebra& b, const Op& scan);

/// The type in which a product of operands of this type takes a gradient. Eight bits are too few for one.
constexpr Element gradient_operand_type(Element operand) { return bits_of(operand) == 8 ? Element::BF16 : operand; }

Refusal refusal_of_atomic_extremum(const Op& atomic);

}  // namespace tkw::gradient
