#include "compiler/gradient/adjoint.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tkw::gradient {
namespace {

/// `x` times the factors and under the conditions of `parts`.
ValueId applied(Algebra& b, ValueId x, const Adjoint& parts) {
  ValueId factor;
  for (const ValueId each : parts.factors) factor = factor ? b.times(factor, each) : each;
  ValueId condition;
  for (const ValueId each : parts.conditions) condition = b.both(condition, each);
  return b.masked(condition, factor ? b.times(x, factor) : x);
}

template <typename Set>
Set common(const Set& a, const Set& b) {
  Set result;
  std::ranges::set_intersection(a, b, std::inserter(result, result.end()));
  return result;
}

template <typename Set>
Set without(const Set& a, const Set& b) {
  Set result;
  std::ranges::set_difference(a, b, std::inserter(result, result.end()));
  return result;
}

}  // namespace

DimSet dims_of(const Algebra& b, const Adjoint& adjoint) {
  DimSet dims = b.dims(adjoint.value);
  for (const ValueId factor : adjoint.factors) dims |= b.dims(factor);
  for (const ValueId condition : adjoint.conditions) dims |= b.dims(condition);
  return dims;
}

Adjoint along(Algebra& b, Adjoint adjoint, const Slope& slope, DimSet tile) {
  adjoint.is_negated ^= slope.is_negated;
  if (slope.condition && !b.is_number(slope.condition, 1)) adjoint.conditions.insert(slope.condition);
  for (ValueId factor : slope.factors) {
    if (b.is_number(factor, 1)) continue;
    if (b.dims(factor) != tile) {
      adjoint.factors.insert(factor);
      continue;
    }
    // Those that wait join this factor, with which they often make a normalised value that is needed anyway.
    for (const ValueId waiting : std::exchange(adjoint.factors, {})) {
      b.dims(waiting).empty() ? void(adjoint.factors.insert(waiting)) : void(factor = b.times(factor, waiting));
    }
    adjoint.value = b.times(factor, adjoint.value);
  }
  return adjoint;
}

Adjoint settled_along(Algebra& b, Adjoint adjoint, DimSet dims) {
  const auto varies = [&](ValueId x) { return !(b.dims(x) & dims).empty(); };
  Adjoint parts;
  std::ranges::copy_if(adjoint.factors, std::inserter(parts.factors, parts.factors.end()), varies);
  std::ranges::copy_if(adjoint.conditions, std::inserter(parts.conditions, parts.conditions.end()), varies);
  std::erase_if(adjoint.factors, varies);
  std::erase_if(adjoint.conditions, varies);
  adjoint.value = applied(b, adjoint.value, parts);
  return adjoint;
}

ValueId settled(Algebra& b, const Adjoint& adjoint) {
  return applied(b, adjoint.is_negated ? b.apply(Opcode::Neg, {adjoint.value}) : adjoint.value, adjoint);
}

Adjoint summed(Algebra& b, Adjoint adjoint, DimSet over) {
  adjoint = settled_along(b, std::move(adjoint), over);
  adjoint.value = b.sum(adjoint.value, over);
  return adjoint;
}

Adjoint sum_of(Algebra& b, std::span<const Adjoint> terms) {
  Adjoint sum{{}, terms[0].factors, terms[0].conditions, std::ranges::all_of(terms, &Adjoint::is_negated)};
  for (const Adjoint& term : terms) {
    sum.factors = common(sum.factors, term.factors);
    sum.conditions = common(sum.conditions, term.conditions);
  }
  for (const bool subtracts : {false, true}) {
    for (const Adjoint& term : terms) {
      if ((term.is_negated != sum.is_negated) != subtracts) continue;
      const ValueId x =
          applied(b, term.value, {{}, without(term.factors, sum.factors), without(term.conditions, sum.conditions)});
      sum.value = subtracts ? b.minus(sum.value, x) : b.plus(sum.value, x);
    }
  }
  return sum;
}

}  // namespace tkw::gradient
