#include "compiler/passes/canonical/folding.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/fold.h"

namespace tkw::passes {
namespace {

using Operands = std::span<const ValueId>;

bool is_number(const Kernel& kernel, ValueId value, int wanted) {
  const std::optional<Number> number = constant_of(kernel, value);
  return number && std::visit([&](auto held) { return held == wanted; }, *number);
}

ValueId fold_constants(Builder& b, Opcode code, Operands operands, Element result) {
  std::vector<Number> numbers;
  for (const ValueId operand : operands) {
    const std::optional<Number> number = constant_of(b.kernel, operand);
    if (!number) return {};
    numbers.push_back(*number);
  }
  const std::optional<Number> folded = fold(code, result, b.kernel.type(operands.back()).element, numbers);
  return folded ? b.constant(result, *folded) : ValueId();
}

/// Whether `other` is written as the opposite of `one`.
bool is_opposite(const Kernel& kernel, ValueId one, ValueId other) {
  const Op& test = kernel.def(one);
  const Op& op = kernel.def(other);
  if (op.code == Opcode::Not) return op.operands[0] == one;
  if (test.code == Opcode::Eq && op.code == Opcode::Ne) return std::ranges::is_permutation(test.operands, op.operands);
  return test.code == Opcode::Lt && op.code == Opcode::Le && !is_float(kernel.type(op.operands[0]).element) &&
         test.operands[0] == op.operands[1] && test.operands[1] == op.operands[0];
}

ValueId fold_logic(Builder& b, Opcode code, Operands operands) {
  const Kernel& kernel = b.kernel;
  const int neutral = code == Opcode::And ? 1 : 0;
  for (const int side : {0, 1}) {
    const ValueId one = operands[side];
    const ValueId other = operands[1 - side];
    if (is_number(kernel, one, neutral) || one == other) return other;
    if (is_number(kernel, one, 1 - neutral)) return one;
    if (is_opposite(kernel, one, other)) return b.boolean(code == Opcode::Or);
    if (kernel.def(other).code == code && std::ranges::count(kernel.def(other).operands, one) > 0) return other;
  }
  return {};
}

/// Whether the opposite of a condition takes no more operations than it does. It looks at `budget` of them at most.
bool has_opposite(const Kernel& kernel, ValueId condition, int& budget) {
  const Op& op = kernel.def(condition);
  if (--budget < 0 || kernel[condition].home != Home::None) return false;
  if (op.code == Opcode::And || op.code == Opcode::Or)
    return has_opposite(kernel, op.operands[0], budget) && has_opposite(kernel, op.operands[1], budget);
  return op.code == Opcode::Not || (is_comparison(op.code) && !is_float(kernel.type(op.operands[0]).element));
}

/// `!condition` with no `Not`, if there is such a form.
ValueId opposite_of(Builder& b, ValueId condition) {
  int budget = 64;
  if (!has_opposite(b.kernel, condition, budget)) return {};
  const Op& op = b.kernel.def(condition);
  const ValueId left = op.operands.front();
  const ValueId right = op.operands.back();
  switch (op.code) {
    case Opcode::Not: return left;
    case Opcode::Lt: return b.apply(Opcode::Le, {right, left});
    case Opcode::Le: return b.apply(Opcode::Lt, {right, left});
    case Opcode::Eq: return b.apply(Opcode::Ne, {left, right});
    case Opcode::Ne: return b.apply(Opcode::Eq, {left, right});
    default: {
      const ValueId first = opposite_of(b, left);
      return b.apply(op.code == Opcode::And ? Opcode::Or : Opcode::And, {first, opposite_of(b, right)});
    }
  }
}

/// `!(a || b)` is `!a && !b` even where one of those needs a `Not`, since each conjunct can then be used apart.
ValueId fold_negation(Builder& b, ValueId condition) {
  const Op& op = b.kernel.def(condition);
  if (const ValueId opposite = opposite_of(b, condition)) return opposite;
  if (op.code != Opcode::Or || b.kernel[condition].home != Home::None) return {};
  for (const int side : {0, 1}) {
    if (const ValueId opposite = opposite_of(b, op.operands[side]))
      return b.apply(Opcode::And, {opposite, b.apply(Opcode::Not, {op.operands[1 - side]})});
  }
  return {};
}

/// Of a boolean and a constant.
ValueId fold_truth_test(Builder& b, Opcode code, Operands operands) {
  for (const int side : {0, 1}) {
    if (!constant_of(b.kernel, operands[1 - side])) continue;
    const bool keeps = is_true(b.kernel, operands[1 - side]) == (code == Opcode::Eq);
    return keeps ? operands[side] : b.apply(Opcode::Not, {operands[side]});
  }
  return {};
}

/// Whether it is a few operations on a random draw.
bool is_drawn(const Kernel& kernel, ValueId value, int depth = 4) {
  const Op& op = kernel.def(value);
  const auto leads_there = [&](ValueId operand) { return is_drawn(kernel, operand, depth - 1); };
  return is_draw(op.code) || (depth > 0 && is_elementwise(op.code) && std::ranges::any_of(op.operands, leads_there));
}

/// A mask keeps its tile in the first arm, and has its constant in the second.
ValueId fold_select(Builder& b, Operands operands) {
  const Kernel& kernel = b.kernel;
  if (constant_of(kernel, operands[0])) return operands[is_true(kernel, operands[0]) ? 1 : 2];
  if (operands[1] == operands[2]) return operands[1];
  if (kernel.type(operands[1]).element == Element::Bool && is_number(kernel, operands[2], 0))
    return b.apply(Opcode::And, {operands[0], operands[1]});
  if (is_true(kernel, operands[1]) && kernel.type(operands[1]).element == Element::Bool)
    return b.apply(Opcode::Or, {operands[0], operands[2]});
  const bool is_reversed =
      !kernel.type(operands[0]).is_scalar() && constant_of(kernel, operands[1]) && !constant_of(kernel, operands[2]);
  if (const ValueId opposite = is_reversed ? opposite_of(b, operands[0]) : ValueId())
    return b.apply(Opcode::Select, {opposite, operands[2], operands[1]});
  const Op& inner = kernel.def(operands[1]);
  if (inner.code == Opcode::Select && inner.operands[2] == operands[2] && kernel[operands[1]].home == Home::None) {
    // A random mask stays apart and goes last, so that the tile's other uses can share the rest.
    if (is_drawn(kernel, operands[0])) return {};
    if (is_drawn(kernel, inner.operands[0])) {
      const ValueId drawn = inner.operands[0];
      return b.apply(Opcode::Select,
                     {drawn, b.apply(Opcode::Select, {operands[0], inner.operands[1], operands[2]}), operands[2]});
    }
    return b.apply(Opcode::Select,
                   {b.apply(Opcode::And, {inner.operands[0], operands[0]}), inner.operands[1], operands[2]});
  }
  return {};
}

/// Whether `to` holds every value of `from`.
bool widens(Element from, Element to) {
  if (is_float(from) != is_float(to) || from == Element::TF32 || to == Element::TF32) return false;
  if (is_float(from)) return bits_of(to) >= 32 && bits_of(to) > bits_of(from);
  if (from == Element::U64 || to == Element::U64) return to == Element::U64 && is_unsigned(from);
  return to != Element::Bool && range_of(to).contains(range_of(from));
}

ValueId fold_conversion(Builder& b, ValueId x, Element result) {
  const Kernel& kernel = b.kernel;
  if (kernel.type(x).element == result) return x;
  const Op& def = kernel.def(x);
  if (def.code != Opcode::Convert || kernel[x].home != Home::None) return {};
  const Element source = kernel.type(def.operands[0]).element;
  // Converting back to an 8-bit float is no identity, since it saturates infinities.
  if (!widens(source, kernel.type(x).element) || (is_float(result) && bits_of(result) == 8)) return {};
  return b.convert(def.operands[0], result);
}

ValueId fold_arithmetic(Indexing& indexing, const Kernel& kernel, Opcode code, Operands operands, Element result) {
  const bool integer = is_integer(result);
  const ValueId left = operands[0];
  const ValueId right = operands[1];
  switch (code) {
    case Opcode::Add:
      if (integer && is_number(kernel, left, 0)) return right;
      [[fallthrough]];
    case Opcode::Sub: return integer && is_number(kernel, right, 0) ? left : ValueId();
    case Opcode::Mul:
      if (is_number(kernel, left, 1)) return right;
      [[fallthrough]];
    case Opcode::Div:
    case Opcode::CeilDiv: return is_number(kernel, right, 1) ? left : ValueId();
    case Opcode::Min:
    case Opcode::Max:
      if (integer && indexing.decide(Opcode::Le, left, right) == true) return code == Opcode::Min ? left : right;
      if (integer && indexing.decide(Opcode::Le, right, left) == true) return code == Opcode::Min ? right : left;
      return {};
    default: return {};
  }
}

/// What a negation negates, if `value` is one.
ValueId negated_by(const Kernel& kernel, ValueId value) {
  const bool negates = kernel.def(value).code == Opcode::Neg && kernel[value].home == Home::None;
  return negates ? kernel.def(value).operands[0] : ValueId();
}

/// Differences of floats are written with `Sub`. All these give the same bits.
ValueId fold_signs(Builder& b, Opcode code, Operands operands) {
  const ValueId left = negated_by(b.kernel, operands.front());
  const ValueId right = negated_by(b.kernel, operands.back());
  if (code == Opcode::Neg) return left;
  if (code == Opcode::Add && right) return b.apply(Opcode::Sub, {operands[0], right});
  if (code == Opcode::Add && left) return b.apply(Opcode::Sub, {operands[1], left});
  if ((code != Opcode::Exp && code != Opcode::Exp2) || !left) return {};
  const Op& difference = b.kernel.def(left);
  if (difference.code != Opcode::Sub || b.kernel[left].home != Home::None) return {};
  return b.apply(code, {b.apply(Opcode::Sub, {difference.operands[1], difference.operands[0]})});
}

/// The reciprocal of a constant power of two, if both are normal floats.
ValueId exact_inverse(Builder& b, ValueId divisor) {
  constexpr int kLargestExponent = 126;
  const Element element = b.kernel.type(divisor).element;
  const std::optional<Number> number = constant_of(b.kernel, divisor);
  if (!number || !is_float(element)) return {};
  int exponent = 0;
  const bool is_exact = std::abs(std::frexp(std::get<double>(*number), &exponent)) == 0.5;
  return is_exact && std::abs(exponent) <= kLargestExponent ? b.constant(element, 1 / std::get<double>(*number))
                                                            : ValueId();
}

/// `abs(x) < c` is two comparisons that are linear wherever `x` is.
ValueId unfold_magnitude(Builder& b, Indexing& indexing, Opcode code, Operands operands) {
  const Op& left = b.kernel.def(operands[0]);
  const Element element = b.kernel.type(operands[0]).element;
  if ((code != Opcode::Lt && code != Opcode::Le) || left.code != Opcode::Abs || is_unsigned(element) ||
      b.kernel[operands[0]].home != Home::None)
    return {};
  const ValueId x = left.operands[0];
  if (!indexing.range(x).bounded() || indexing.range(x).min <= range_of(element).min) return {};
  const ValueId above = b.apply(code, {x, operands[1]});
  return b.apply(Opcode::And, {above, b.apply(code, {b.apply(Opcode::Neg, {x}), operands[1]})});
}

/// Whether `value` is the extreme of no more than `budget` others.
bool has_few_parts(const Kernel& kernel, ValueId value, Opcode extreme, int& budget) {
  const Op& op = kernel.def(value);
  if (op.code != extreme) return true;
  return --budget > 0 && has_few_parts(kernel, op.operands[0], extreme, budget) &&
         has_few_parts(kernel, op.operands[1], extreme, budget);
}

/// `x < min(a, b)` is two comparisons, each of which may be linear though the whole is not. So is `max(a, b) < x`.
ValueId unfold_extreme(Builder& b, Opcode code, Operands operands) {
  if (code != Opcode::Lt && code != Opcode::Le) return {};
  for (const int side : {0, 1}) {
    const Value& bound = b.kernel[operands[side]];
    const Op& op = b.kernel[bound.def];
    int budget = 8;
    if (op.code != (side == 0 ? Opcode::Max : Opcode::Min) || bound.type.is_scalar() ||
        b.kernel.progress.phase >= Phase::Bounded || !has_few_parts(b.kernel, operands[side], op.code, budget))
      continue;
    const auto with = [&](ValueId part) {
      return b.apply(code, {side == 0 ? part : operands[0], side == 0 ? operands[1] : part});
    };
    const ValueId first = with(op.operands[0]);
    return b.apply(Opcode::And, {first, with(op.operands[1])});
  }
  return {};
}

}  // namespace

ValueId fold_elementwise(Builder& b, Indexing& indexing, Opcode code, Operands operands, Element result) {
  const Kernel& kernel = b.kernel;
  if (code == Opcode::Ptx) return {};
  if (code == Opcode::Select) return fold_select(b, operands);
  if (const ValueId folded = fold_constants(b, code, operands, result)) return folded;
  if (code == Opcode::Convert) return fold_conversion(b, operands[0], result);
  if (code == Opcode::Not && result == Element::Bool) return fold_negation(b, operands[0]);
  if (const ValueId folded = is_float(result) ? fold_signs(b, code, operands) : ValueId()) return folded;
  for (const int side : {0, 1}) {
    if (code == Opcode::Fma && is_number(kernel, operands[side], 1))
      return b.apply(Opcode::Add, {operands[1 - side], operands[2]});
  }
  if (code == Opcode::Pow && is_number(kernel, operands[1], 2)) return b.apply(Opcode::Mul, {operands[0], operands[0]});
  if (operands.size() != 2) return {};
  if ((code == Opcode::Eq || code == Opcode::Ne || code == Opcode::Xor) &&
      kernel.type(operands[0]).element == Element::Bool)
    return fold_truth_test(b, code, operands);
  if ((code == Opcode::And || code == Opcode::Or) && result == Element::Bool) return fold_logic(b, code, operands);
  if (is_comparison(code)) {
    if (!is_integer(kernel.type(operands[0]).element)) return {};
    const std::optional<bool> outcome = indexing.decide(code, operands[0], operands[1]);
    if (outcome) return b.boolean(*outcome);
    const ValueId both = unfold_extreme(b, code, operands);
    return both ? both : unfold_magnitude(b, indexing, code, operands);
  }
  if (const ValueId inverse = code == Opcode::Div ? exact_inverse(b, operands[1]) : ValueId())
    return b.apply(Opcode::Mul, {operands[0], inverse});
  return fold_arithmetic(indexing, kernel, code, operands, result);
}

}  // namespace tkw::passes
