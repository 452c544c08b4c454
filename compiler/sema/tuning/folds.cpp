#include "compiler/sema/tuning/folds.h"

#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/sema/tuning/rules.h"
#include "compiler/support/scoped.h"

namespace tkw::sema {
namespace {

using ir::Op;
using ir::Opcode;
using ir::ValueId;
using enum Fold::Kind;

/// The way in which an operation combines its second operand into its first, if it has one.
std::optional<Opcode> combiner_of(Opcode code) {
  if (code == Opcode::Add || code == Opcode::Sub) return Opcode::Add;
  if (code == Opcode::Mul || code == Opcode::Div) return Opcode::Mul;
  if (code == Opcode::Min || code == Opcode::And) return Opcode::Min;
  if (code == Opcode::Max || code == Opcode::Or) return Opcode::Max;
  return std::nullopt;
}

bool is_extreme(const Fold& x) { return x.kind == Extreme || (x.kind == Sound && is_idempotent(x.combiner)); }

/// Two folds into one value, or two that it may be either of. One may undo the skew of the other, or rescale it.
Fold merge(const Fold& a, const Fold& b) {
  Fold both = a.kind < b.kind ? b : a;
  const Fold& milder = a.kind < b.kind ? a : b;
  both.base = a.base ? a.base : b.base;
  if (milder.kind == Neutral) return both;
  const bool is_counted = a.kind == Counted || b.kind == Counted;
  const bool is_skewed = milder.kind > Extreme && (a.kind == Skewed || b.kind == Skewed);
  if (milder.kind == Unknown || is_skewed || (a.combiner != b.combiner && !is_counted)) both.kind = Unknown;
  return both;
}

}  // namespace

Folds::Folds(const ir::Kernel& kernel, const TunedCuts& cuts, const Marking& marking, DimId dim)
    : kernel_(kernel), cuts_(cuts), marking_(marking), dim_(dim), folds_(kernel.values.size()) {
  visit(kernel.body);
}

Fold Folds::of_atomic(const Op& atomic, bool in_loop) const {
  return as_term(atomic.attributes.combiner, term(atomic.operands[ir::kDataOperand]), repeats(in_loop));
}

void Folds::visit(ir::BlockId block) {
  for (const ir::OpId id : kernel_[block].ops) {
    const Op& op = kernel_[id];
    if (!op.regions.empty()) {
      visit_control(id);
    } else if (!op.results.empty() && is_marked(op.result())) {
      for (const ValueId result : op.results) folds_[result.index] = evaluate(op);
    }
  }
}

/// One step of any other loop stands for all, since its steps are the same whatever the cuts.
void Folds::visit_control(ir::OpId id) {
  const Op& op = kernel_[id];
  const bool is_own = std::ranges::count(op.attributes.dims, dim_) > 0;
  const std::vector<ir::Carried> all = carried_by(kernel_, id);
  for (const ir::Carried& carried : all) {
    for (const ValueId argument : carried.arguments) {
      if (!is_marked(argument)) continue;
      const Fold& first = of(value_of(kernel_, carried.sources.front()));
      folds_[argument.index] = is_own ? Fold{.kind = Neutral, .base = argument} : first;
      if (of(argument).kind == Whole) folds_[argument.index].kind = Neutral;
    }
  }
  {
    const Scoped in_loop(in_loop_, in_loop_ || is_own);
    for (const ir::BlockId region : op.regions) visit(region);
  }
  for (const ir::Carried& carried : all) {
    if (!is_marked(carried.result)) continue;
    const Term first = term(value_of(kernel_, carried.sources.front()));
    Fold next = of(value_of(kernel_, carried.sources.back()));
    if (is_own) {
      const bool accumulates = std::exchange(next.base, {}) == carried.arguments[0] || next.kind == Unknown;
      next = accumulates ? merge(as_term(next.combiner, first, repeats(false)), next) : Fold{Broken};
    } else if (op.code == Opcode::If) {
      next = choose(op.operands[0], first.fold, next);
    } else if (op.code == Opcode::While && is_marked(condition_of(kernel_, op))) {
      next = {Unknown};
    }
    folds_[carried.result.index] = next;
  }
}

Fold Folds::evaluate(const Op& op) const {
  const ValueId result = op.result();
  const bool crosses = originals(kernel_, crossed_by(kernel_, op)).contains(dim_);
  if (spans(result)) {
    if (!marking_.unbalanced(marking_.of(result)).contains(dim_)) return {};
    const Fold skew = skew_of(op.operands);
    if (!crosses) return skew;
    return skew.kind == Whole ? Fold{.kind = Skewed, .skew = result} : Fold{Unknown};
  }
  std::vector<Term> operands;
  for (const ValueId operand : op.operands) operands.push_back(term(operand));
  const auto add_to = [&](const Term& sum, const Fold& product) { return apply(Opcode::Add, {sum, {product}}); };
  switch (op.code) {
    case Opcode::Symbol:
    case Opcode::Group:
    case Opcode::ArgReduce: return {Broken};
    case Opcode::Load: return has(result, Mark::Past) ? Fold{.kind = Neutral, .base = result} : Fold{Unknown};
    case Opcode::TopK: return has_earlier_results(kernel_, op) ? Fold{Unknown} : Fold{Extreme, Opcode::Max};
    case Opcode::Convert: {
      const Fold& x = operands[0].fold;
      const bool truncates = is_float(kernel_.type(op.operands[0]).element) && !is_float(kernel_.type(result).element);
      return truncates && x.kind == Sound && !x.base && !is_extreme(x) ? Fold{Broken} : x;
    }
    case Opcode::Select: return choose(op.operands[0], operands[1].fold, operands[2].fold);
    case Opcode::Reduce:
    case Opcode::Scan: {
      const Opcode combiner = combiner_of(op.attributes.combiner).value();
      if (crosses) return reduce(combiner, op.operands);
      return operands[0].fold.base ? Fold{Unknown} : apply(combiner, operands);
    }
    case Opcode::Mma:
      if (crosses) return add_to(operands[2], reduce(Opcode::Add, std::span(op.operands).first(2)));
      [[fallthrough]];
    case Opcode::Fma: return add_to(operands[2], apply(Opcode::Mul, {operands[0], operands[1]}));
    default: return crosses ? Fold{Unknown} : apply(op.code, operands);
  }
}

/// Of an operation on each position: the one value of the tile that its elements depend on, if there is just one.
Fold Folds::skew_of(std::span<const ValueId> operands) const {
  Fold all;
  for (const ValueId operand : operands) {
    Fold x = of(operand);
    if (x.kind == Whole) continue;
    if (x.kind != Unknown && !spans(operand)) x = {.kind = Skewed, .skew = operand};
    if (x.kind != Skewed || (all.skew && all.skew != x.skew)) return {Unknown};
    all = x;
  }
  return all;
}

Fold Folds::reduce(Opcode combiner, std::span<const ValueId> operands) const {
  Fold fold = skew_of(operands);
  DimSet span;
  for (const ValueId operand : operands) span |= kernel_.type(operand).dims;
  if (paired(kernel_, span).contains(dim_)) return {Unknown};
  if (fold.kind == Whole) fold.kind = Sound;
  fold.combiner = combiner;
  return fold;
}

/// What `x` adds to a fold by `combiner`.
Fold Folds::as_term(Opcode combiner, const Term& x, bool is_repeated) const {
  const auto as = [&](Fold::Kind kind) { return Fold{kind, combiner}; };
  if (x.fold.base) return as(Unknown);
  switch (x.fold.kind) {
    case Whole: {
      const Element element = x.value ? kernel_.type(x.value).element : Element::Bool;
      if (element != Element::Bool && constant_of(kernel_, x.value) == ir::identity_of(combiner, element))
        return as(Neutral);
      return as(is_repeated && !is_idempotent(combiner) ? Counted : Sound);
    }
    case Sound: return as(x.fold.combiner == combiner ? Sound : Broken);
    case Extreme: return as(is_idempotent(combiner) ? Sound : Broken);
    case Skewed: return as(x.fold.combiner == combiner ? Skewed : Unknown);
    default: return as(x.fold.kind);
  }
}

Fold Folds::apply(Opcode code, const std::vector<Term>& operands) const {
  std::vector<size_t> marked;
  std::vector<size_t> based;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Fold& x = operands[i].fold;
    if (x.kind == Unknown) return {Unknown};
    if (x.kind != Whole) marked.push_back(i);
    if (x.base) based.push_back(i);
  }
  if (marked.empty()) return {};
  if (code == Opcode::Broadcast) return operands[0].fold;
  const std::optional<Opcode> combiner = operands.size() == 2 ? combiner_of(code) : std::nullopt;
  const auto term_at = [&](size_t i) { return as_term(combiner.value(), operands[i], repeats(in_loop_)); };
  if (!based.empty()) {
    const bool is_inverted = based[0] == 1 && (code == Opcode::Sub || code == Opcode::Div);
    if (!combiner || based.size() > 1 || is_inverted) return {Unknown};
    return merge(operands[based[0]].fold, term_at(1 - based[0]));
  }
  if (marked.size() == 1) return map(code, operands, marked[0]);

  const auto any = [&](const auto& test) { return std::ranges::any_of(operands, test); };
  if (combiner && !term_at(0).is_wrong() && !term_at(1).is_wrong()) return merge(term_at(0), term_at(1));
  // The ends of a tile give its size, and a factor that was taken out of a term may be put back.
  const bool measures = !any([&](const Term& x) { return x.value && has(x.value, Mark::Part); }) &&
                        any([&](const Term& x) { return x.value && has(x.value, Mark::Place); });
  const bool undoes = combiner == Opcode::Mul &&
                      any([&](const Term& x) { return x.fold.kind == Broken && x.value && has(x.value, Mark::Part); });
  if (measures || undoes || any([](const Term& x) { return x.fold.kind == Skewed || x.fold.kind == Neutral; }))
    return {Unknown};
  // A maximum may travel with its position, packed into one number.
  const bool sums = any([](const Term& x) { return x.fold.kind == Sound && !is_extreme(x.fold); });
  return {!sums && any([](const Term& x) { return is_extreme(x.fold); }) ? Extreme : Broken};
}

/// A function of the operand at `marked`, whose other operands do not depend on the tile.
Fold Folds::map(Opcode code, const std::vector<Term>& operands, size_t marked) const {
  Fold x = operands[marked].fold;
  // Each of S workgroups may add an Sth of something.
  if (code == Opcode::Div && marked == 1 && x.kind == Broken && !in_loop_) return {Unknown};
  if (is_extreme(x) && x.kind == Sound && code == Opcode::Neg)
    return {Sound, x.combiner == Opcode::Min ? Opcode::Max : Opcode::Min};
  if (is_extreme(x)) return code == Opcode::Add || combiner_of(code) == x.combiner ? x : Fold{Extreme};
  if (x.kind != Sound && x.kind != Skewed) return x;
  if (has_trait(code, ir::kTests)) return {Extreme};
  const bool exponentiates = code == Opcode::Exp || code == Opcode::Exp2;
  if (x.combiner == Opcode::Mul && combiner_of(code) == Opcode::Add) return {Broken};
  if (x.combiner == Opcode::Mul || exponentiates) {
    x.combiner = code == Opcode::Log || code == Opcode::Log2 ? Opcode::Add : Opcode::Mul;
    return x;
  }
  if (x.combiner != Opcode::Add) return x;
  if (combiner_of(code) == Opcode::Add) {
    return operands.size() == 1 ? x : merge(x, as_term(Opcode::Add, operands[1 - marked], repeats(in_loop_)));
  }
  const bool scales = code == Opcode::Div || code == Opcode::Mod || code == Opcode::Shl || code == Opcode::Gather;
  const bool is_linear =
      code == Opcode::Neg || (code == Opcode::Mul && operands.size() == 2) || (scales && marked == 0);
  return is_linear ? x : Fold{Broken};
}

Fold Folds::choose(ValueId condition, const Fold& a, const Fold& b) const {
  const bool is_guarded = is_marked(condition);
  if (has(condition, Mark::Past) || has(condition, Mark::Place) || (a.base && b.base && a.base != b.base)) {
    return {Unknown};
  }
  if (is_guarded && !has(condition, Mark::Part)) return {.kind = Broken, .base = a.base ? a.base : b.base};
  if (a.kind == Whole && b.kind == Whole) return {is_guarded ? Extreme : Whole};
  if (a.kind == Whole || b.kind == Whole) {
    Fold other = a.kind == Whole ? b : a;
    // Setting a flag can be done any number of times, and a guard may see to it that one tile alone counts.
    if (other.base && other.kind == Neutral) other.kind = Extreme;
    return is_guarded && other.is_wrong() ? Fold{Unknown} : other;
  }
  if (static_cast<bool>(a.base) == static_cast<bool>(b.base)) return merge(a, b);
  // One arm starts again from this tile.
  return is_guarded ? Fold{Unknown} : Fold{.kind = Broken, .base = a.base ? a.base : b.base};
}

}  // namespace tkw::sema
