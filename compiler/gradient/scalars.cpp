#include "compiler/gradient/scalars.h"

#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace tkw::gradient {
namespace {

using Kind = Formula::Kind;

Formula real(double value) { return Formula::constant(value); }

Formula times(const Formula& a, const Formula& b) {
  return a == real(1) ? b : b == real(1) ? a : Formula::apply(Kind::Mul, {a, b});
}

Formula plus(const std::optional<Formula>& a, const Formula& b) { return a ? Formula::apply(Kind::Add, {*a, b}) : b; }

Formula choice(const Formula& condition, const Formula& a, const Formula& b) {
  if (const std::optional<int64_t> known = condition.as_integer()) return known != 0 ? a : b;
  return Formula::apply(Kind::Select, {condition, a, b});
}

/// `change` times the slope of `y` by its operand `i`, with the rules of `slopes.h`. Nothing where that is zero.
std::optional<Formula> through(const Formula& y, size_t i, const Formula& change) {
  const auto of = [](Kind kind, const auto&... operands) { return Formula::apply(kind, {operands...}); };
  const Formula& x = y.operands[i];
  const Formula& other = y.operands[i == 0 ? y.operands.size() - 1 : 0];
  const Formula zero = real(0);
  switch (y.kind) {
    case Kind::Add:
    case Kind::ToReal: return change;
    case Kind::Neg: return of(Kind::Neg, change);
    case Kind::Sub: return i == 0 ? change : of(Kind::Neg, change);
    case Kind::Mul: return times(of(Kind::ToReal, other), change);
    case Kind::Div: return of(Kind::Div, i == 0 ? change : of(Kind::Neg, times(y, change)), y.operands[1]);
    case Kind::Mod: return i == 0 ? change : times(of(Kind::Div, of(Kind::Sub, y, other), x), change);
    case Kind::Sqrt: return of(Kind::Div, times(real(0.5), change), y);
    case Kind::Exp: return times(y, change);
    case Kind::Log: return of(Kind::Div, change, x);
    case Kind::Abs:
      return choice(of(Kind::Eq, x, zero), zero, choice(of(Kind::Lt, x, zero), of(Kind::Neg, change), change));
    case Kind::Min:
    case Kind::Max:
      return choice(of(Kind::Eq, x, other), times(real(0.5), change), choice(of(Kind::Eq, x, y), change, zero));
    case Kind::Pow: {
      const Formula slope =
          i == 0 ? times(other, of(Kind::Pow, x, of(Kind::Sub, other, real(1)))) : times(y, of(Kind::Log, other));
      return choice(of(Kind::Eq, other, zero), zero, times(slope, change));
    }
    case Kind::Select:
      if (i == 0) return std::nullopt;
      return choice(other, i == 1 ? change : zero, i == 1 ? zero : change);
    default: return std::nullopt;
  }
}

std::optional<Formula> slope_of(const Formula& y, int scalar) {
  if (y.kind == Kind::Scalar && y.index == scalar) return real(1);
  std::optional<Formula> sum;
  for (size_t i = 0; i < y.operands.size(); ++i) {
    const std::optional<Formula> change = slope_of(y.operands[i], scalar);
    if (const std::optional<Formula> term = change ? through(y, i, *change) : std::nullopt) sum = plus(sum, *term);
  }
  return sum;
}

}  // namespace

std::map<int, Formula> slopes_of(const program::Operand& operand, const std::set<int>& wrt) {
  std::map<int, Formula> slopes;
  const auto* formula = std::get_if<Formula>(&operand);
  if (formula == nullptr) return slopes;
  for (const int scalar : wrt) {
    if (std::optional<Formula> slope = slope_of(*formula, scalar)) slopes[scalar] = std::move(*slope);
  }
  return slopes;
}

Formula tangent_of(const program::Operand& operand, const std::set<int>& wrt, const std::map<int, int>& tangents) {
  std::optional<Formula> sum;
  for (const auto& [scalar, slope] : slopes_of(operand, wrt))
    sum = plus(sum, times(slope, Formula::leaf(Kind::Scalar, tangents.at(scalar))));
  return sum.value_or(Formula::integer(0));
}

}  // namespace tkw::gradient
