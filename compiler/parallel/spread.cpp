#include "compiler/parallel/spread.h"

#include <algorithm>
#include <numeric>

namespace tkw::parallel {

using ir::Opcode;

Spread join(Spread a, Spread b) {
  const auto [low, high] = std::minmax(a, b);
  const bool is_below = low == high || low == Spread::Zero || (low == Spread::Same && high != Spread::Sum);
  return is_below ? high : Spread::Unknown;
}

Spread selected(Spread picked, Spread selector) {
  if (!is_complete(selector)) return Spread::Unknown;
  return selector == Spread::Local ? join(picked, selector) : picked;
}

Spread combined(Opcode combiner, Spread a, Spread b) {
  const auto scales = [](Spread factor, Spread x) {
    return factor <= Spread::Same && (x == Spread::Zero || x == Spread::Sum);
  };
  if (combiner == Opcode::Mul && (scales(a, b) || scales(b, a)))
    return a == Spread::Sum || b == Spread::Sum ? Spread::Sum : Spread::Zero;
  const Spread both = join(a, b);
  return is_complete(both) || both == folded(combiner, Spread::Local) ? both : Spread::Unknown;
}

Spread folded(Opcode combiner, Spread terms) {
  if (!is_complete(terms)) return Spread::Unknown;
  switch (combiner) {
    case Opcode::Add: return Spread::Sum;
    case Opcode::Max: return Spread::Max;
    case Opcode::Min: return Spread::Min;
    default: return Spread::Unknown;
  }
}

bool Sharded::is_group_size(const Formula& formula) const {
  const auto extent = [](int of) { return Formula::leaf(Formula::Kind::Extent, of); };
  return dim && groups && formula.kind == Formula::Kind::Div &&
         formula.operands == std::vector{extent(*dim), extent(*groups)};
}

bool Sharded::changes(const Formula& formula) const {
  // The groups leave no remainder, in a shard or in the whole.
  const bool is_remainder =
      formula.kind == Formula::Kind::Mod && is_group_size({.kind = Formula::Kind::Div, .operands = formula.operands});
  return is_extent(formula) || (!is_group_size(formula) && !is_remainder && changes(formula.operands));
}

bool Sharded::changes(const std::vector<Formula>& formulas) const {
  return std::ranges::any_of(formulas, [&](const Formula& formula) { return changes(formula); });
}

bool Outcome::require_group_size(int64_t size) {
  if (group_size == 0) group_size = size;
  return size == 0 || size == group_size;
}

std::optional<int64_t> unit_under(const std::vector<Formula>& assumptions, const Sharded& sharded) {
  using Kind = Formula::Kind;
  const auto unit_of = [&](const Formula& condition) -> std::optional<int64_t> {
    if (!sharded.changes(condition)) return 1;
    if (condition.kind == Kind::And) return unit_under(condition.operands, sharded);
    if (condition.operands.size() != 2 || sharded.changes(condition.operands[1])) return std::nullopt;
    const Formula& left = condition.operands[0];
    const std::optional<int64_t> right = condition.operands[1].as_integer();
    const bool survives = condition.kind == Kind::Le || condition.kind == Kind::Lt ||
                          (condition.kind == Kind::Gt && right == 0) || (condition.kind == Kind::Ge && right == 1);
    if (sharded.is_extent(left) && survives) return 1;
    const bool divides =
        condition.kind == Kind::Eq && right == 0 && left.kind == Kind::Mod && sharded.is_extent(left.operands[0]);
    return divides && left.operands[1].as_integer() > 0 ? left.operands[1].as_integer() : std::nullopt;
  };
  int64_t unit = 1;
  for (const Formula& assumption : assumptions) {
    const std::optional<int64_t> own = unit_of(assumption);
    if (!own) return std::nullopt;
    unit = std::lcm(unit, *own);
  }
  return unit;
}

}  // namespace tkw::parallel
