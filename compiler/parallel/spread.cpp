#include "compiler/parallel/spread.h"

#include <algorithm>
#include <numeric>

#include "compiler/parallel/formulas.h"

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

std::optional<int64_t> unit_under(const std::vector<Formula>& assumptions, const Formula& extent) {
  using Kind = Formula::Kind;
  const auto unit_of = [&](const Formula& condition) -> std::optional<int64_t> {
    if (!mentions(condition, extent)) return 1;
    if (condition.kind == Kind::And) return unit_under(condition.operands, extent);
    if (condition.operands.size() != 2 || mentions(condition.operands[1], extent)) return std::nullopt;
    const Formula& left = condition.operands[0];
    const std::optional<int64_t> right = condition.operands[1].as_integer();
    const bool survives = condition.kind == Kind::Le || condition.kind == Kind::Lt ||
                          (condition.kind == Kind::Gt && right == 0) || (condition.kind == Kind::Ge && right == 1);
    if (left == extent && survives) return 1;
    const bool divides =
        condition.kind == Kind::Eq && right == 0 && left.kind == Kind::Mod && left.operands[0] == extent;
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
