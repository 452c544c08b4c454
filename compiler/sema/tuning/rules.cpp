#include "compiler/sema/tuning/rules.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/ir/builder.h"
#include "compiler/ir/precision.h"
#include "compiler/sema/spellings.h"
#include "compiler/sema/tuning/cuts.h"
#include "compiler/sema/tuning/marks.h"

namespace tkw::sema {

using ir::Op;
using ir::Opcode;
using ir::Type;
using ir::ValueId;
using enum Form::Kind;

Forms::Forms(const ir::Kernel& kernel, DimId dim)
    : kernel_(kernel), dim_(dim), first_spellings_(first_spellings(kernel)), forms_(kernel.values.size()) {}

bool Forms::are_free(std::span<const ValueId> values) const {
  return std::ranges::all_of(values, [&](ValueId value) { return (*this)[value].is(Free); });
}

bool Forms::spans(DimSet dims) const { return originals(kernel_, dims).contains(dim_); }

bool Forms::is_identity(ValueId value, Opcode combiner) const {
  return constant_of(kernel_, value) == ir::identity_of(combiner, kernel_.type(value).element);
}

bool Forms::is_lowest(ValueId value) const {
  const std::optional<Number> number = constant_of(kernel_, value);
  return number && is_float(kernel_.type(value).element) && std::get<double>(*number) <= -ir::kStandsForInfinity;
}

ValueId Forms::first_spelling(ValueId value) const {
  const auto first = first_spellings_.find(value);
  return first == first_spellings_.end() ? value : first->second;
}

Form Forms::as_shifted(ValueId value) const {
  const Form& form = (*this)[value];
  if (form.is(Free) || form.is(Shifted)) return form;
  if (spans(kernel_.type(value).dims) || !is_float(kernel_.type(value).element)) return kOpaque;
  return {
      .kind = Shifted, .shift = Shift(first_spelling(value)), .is_bare = true, .is_above_lowest = form.is_above_lowest};
}

/// A constant stands in for `value` where that is minus infinity. Every term so far is then 0, whatever the constant,
/// since `is_bounded` holds of its exponential.
Form Forms::as_guarded(ValueId value, ValueId constant) const {
  Form form = as_shifted(value);
  form.is_above_lowest = std::isfinite(std::get<double>(constant_of(kernel_, constant).value()));
  return form;
}

/// A free value may join a fold if the cuts cannot change how much it adds.
Form Forms::as_term(Opcode combiner, ValueId value) const {
  const bool may_join = is_idempotent(combiner) || runs_a_fixed_number_of_times;
  if (!(*this)[value].is(Free)) return (*this)[value];
  if (is_identity(value, combiner)) return {Folded};
  return may_join ? Form{.kind = Folded, .combiner = combiner} : kOpaque;
}

Weight Forms::weight_of(ValueId value, int depth) const {
  const Op& op = kernel_.def(value);
  const std::optional<Number> number = constant_of(kernel_, value);
  if (number) return {std::get<double>(*number)};
  if (depth > 0 && (op.code == Opcode::Mul || op.code == Opcode::Div)) {
    const Weight second = weight_of(op.operands[1], depth - 1);
    return weight_of(op.operands[0], depth - 1) * (op.code == Opcode::Mul ? second : second.inverse());
  }
  return {1, {{first_spelling(value), 1}}};
}

/// An `Add` or a `Sub`.
Form Forms::sum(const Op& op) const {
  const ValueId a = op.operands[0];
  const ValueId b = op.operands[1];
  const bool subtracts = op.code == Opcode::Sub;
  if (!spans(kernel_.type(op.result()).dims) && !(subtracts && (*this)[b].past)) {
    const Form fold = combined(Opcode::Add, as_term(Opcode::Add, a), as_term(Opcode::Add, b));
    if (fold.is(Folded)) return fold;
  }
  if ((*this)[a].is(Scaled) && (*this)[b].is(Scaled) && (*this)[a].shift == (*this)[b].shift)
    return {Scaled, (*this)[a].shift};
  const Form left = as_shifted(a);
  const Form right = as_shifted(b);
  if (left.is(Opaque) || right.is(Opaque) || (subtracts && right.is(Shifted) && !right.is_above_lowest)) return kOpaque;
  return form_with(Shifted, subtracts ? left.shift - right.shift : left.shift + right.shift,
                   left.is_bare && right.is_bare);
}

/// `code` is `Mul` or `Div`.
Form Forms::product(Opcode code, ValueId a, ValueId b) const {
  const bool divides = code == Opcode::Div;
  Form second = (*this)[b];
  if (divides && (!is_float(kernel_.type(a).element) || (!second.is(Free) && !second.is(Scaled)))) return kOpaque;
  if (divides) second.shift = Shift() - second.shift;
  const bool spreads = spans(kernel_.type(a).dims | kernel_.type(b).dims);
  const Form scaled = product_of((*this)[a], second);
  if (!scaled.is(Opaque) && !(scaled.is(Folded) && spreads)) return scaled;
  if (!divides && !spreads) {
    const Form fold = combined(Opcode::Mul, as_term(Opcode::Mul, a), as_term(Opcode::Mul, b));
    if (fold.is(Folded)) return fold;
  }
  if ((*this)[a].is(Free)) std::swap(a, b);
  const Form shifted = as_shifted(a);
  if (!(*this)[b].is(Free) || shifted.is(Opaque) || kernel_.type(b).element != kernel_.type(a).element) return kOpaque;
  const Weight weight = divides ? weight_of(b).inverse() : weight_of(b);
  if (weight.number < 0 && !shifted.is_above_lowest) return kOpaque;
  return {.kind = Shifted,
          .shift = shifted.shift * weight,
          .is_bare = shifted.is_bare,
          .is_above_lowest = shifted.is_above_lowest};
}

Form Forms::selection(const Op& op) const {
  const Op& test = kernel_.def(op.operands[0]);
  const bool is_free = (*this)[op.operands[0]].is(Free);
  for (const int side : {1, 2}) {
    const ValueId kept = op.operands[side];
    const ValueId other = op.operands[3 - side];
    const Form& form = (*this)[kept];
    if (!constant_of(kernel_, other)) continue;
    if (is_comparison(test.code) && std::ranges::count(test.operands, kept) == 1) {
      const bool leads = test.operands[0] == kept;
      const bool finds_lowest = test.code == Opcode::Eq || (test.code == Opcode::Le && leads);
      const bool finds_higher = test.code == Opcode::Ne || (test.code == Opcode::Lt && !leads);
      if (is_lowest(test.operands[leads ? 1 : 0]) && (side == 1 ? finds_higher : finds_lowest))
        return as_guarded(kept, other);
    }
    if (!is_free) continue;
    if (form.is(Shifted) && is_lowest(other)) return {Shifted, form.shift};
    if (form.is(Scaled) && is_identity(other, Opcode::Add)) return {Scaled, form.shift};
    if (form.is(Folded) && !form.past && is_identity(other, form.combiner.value_or(Opcode::Add)) &&
        !spans(kernel_.type(op.result()).dims))
      return form;
  }
  const Form chosen = either((*this)[op.operands[1]], (*this)[op.operands[2]]);
  return !is_free || (chosen.is(Folded) && spans(kernel_.type(op.result()).dims)) ? kOpaque : chosen;
}

Form Forms::elementwise(const Op& op) const {
  const ValueId x = op.operands[0];
  const Form& form = (*this)[x];
  const Type from = kernel_.type(x);
  const Type to = kernel_.type(op.result());
  const Weight base{op.code == Opcode::Exp2 || op.code == Opcode::Log2 ? std::numbers::ln2 : 1};
  switch (op.code) {
    case Opcode::Add:
    case Opcode::Sub: return sum(op);
    case Opcode::Mul:
    case Opcode::Div: return product(op.code, x, op.operands[1]);
    case Opcode::Select: return selection(op);
    case Opcode::Broadcast: return form.is(Folded) && spans(to.dims) ? kOpaque : form;
    case Opcode::Convert: {
      // Powers and extremes may be rounded. A part of a sum could overflow, or have wrapped, where the whole does not.
      const bool may_round = form.is(Scaled) || (form.combiner && is_idempotent(*form.combiner));
      const bool is_exact = is_float(from.element) && bits_of(to.element) > bits_of(from.element);
      return is_float(to.element) && (is_exact || may_round) ? form : kOpaque;
    }
    case Opcode::Neg: {
      const Form shifted = as_shifted(x);
      if (!form.past && form.combiner == Opcode::Add) return form;
      if (!shifted.is(Shifted) || !shifted.is_above_lowest) return kOpaque;
      return {Shifted, Shift() - shifted.shift, shifted.is_bare};
    }
    case Opcode::Exp:
    case Opcode::Exp2: {
      const Form shifted = as_shifted(x);
      return shifted.is(Shifted) ? Form{Scaled, shifted.shift * base, shifted.is_bare} : kOpaque;
    }
    case Opcode::Log:
    case Opcode::Log2: return form.is(Scaled) ? Form{Shifted, form.shift * base.inverse(), form.is_bare} : kOpaque;
    case Opcode::Max:
      for (const int side : {0, 1}) {
        if (is_lowest(op.operands[1 - side]) && (*this)[op.operands[side]].past)
          return as_guarded(op.operands[side], op.operands[1 - side]);
      }
      [[fallthrough]];
    case Opcode::Min:
    case Opcode::And:
    case Opcode::Or: {
      if (spans(to.dims)) return kOpaque;
      Form both = combined(op.code, as_term(op.code, x), as_term(op.code, op.operands[1]));
      both.is_above_lowest =
          op.code == Opcode::Max && (form.is_above_lowest || (*this)[op.operands[1]].is_above_lowest);
      return both;
    }
    default: {
      // A positive factor does not change a sign.
      const auto is_sign = [&](int side) {
        return (*this)[op.operands[side]].is(Scaled) && is_identity(op.operands[1 - side], Opcode::Add);
      };
      return is_comparison(op.code) && (is_sign(0) || is_sign(1)) ? Form() : kOpaque;
    }
  }
}

Form Forms::reduction(Opcode combiner, const Form& terms, DimSet along) const {
  const bool is_linear = combiner == Opcode::Add && (terms.shift.dims(kernel_) & along).empty();
  if (terms.is(Free) || (terms.is(Scaled) && is_linear))
    return spans(along) ? Form{.kind = Folded, .shift = terms.shift, .combiner = combiner}
                        : form_with(Scaled, terms.shift, false);
  return terms.combiner == combiner && !terms.past && (is_linear || terms.shift.empty()) ? terms : kOpaque;
}

Form Forms::of_result(const Op& op) const {
  const DimSet along = crossed_by(kernel_, op);
  if (!spans(along) && are_free(op.operands)) return {};
  // With a twin, a tile holds only the pairs of positions that no cut parts.
  if (spans(along) && paired(kernel_, span_of(kernel_, op)).contains(dim_)) return kOpaque;
  if (op.code == Opcode::Fma || op.code == Opcode::Mma) {
    const ValueId start = op.operands[ir::kAccumulatorOperand];
    if (!are_free(std::span(op.operands).subspan(ir::kAllPresentOperand))) return kOpaque;
    const bool are_plain = are_free(std::span(op.operands).first(2));
    Form terms = are_plain ? Form() : product(Opcode::Mul, op.operands[0], op.operands[1]);
    if (op.code == Opcode::Mma) terms = reduction(Opcode::Add, terms, along);
    if (spans(kernel_.type(op.result()).dims)) {
      const Form shifted = as_shifted(start);
      if (is_identity(start, Opcode::Add)) return terms;
      return terms.is(Free) && shifted.is(Shifted) ? Form{Shifted, shifted.shift} : kOpaque;
    }
    if (terms.is(Free)) terms = runs_a_fixed_number_of_times ? Form{.kind = Folded, .combiner = Opcode::Add} : kOpaque;
    return is_identity(start, Opcode::Add) ? terms : combined(Opcode::Add, as_term(Opcode::Add, start), terms);
  }
  if (is_elementwise(op.code)) return elementwise(op);
  return op.code == Opcode::Reduce ? reduction(op.attributes.combiner, (*this)[op.operands[0]], along) : kOpaque;
}

}  // namespace tkw::sema
