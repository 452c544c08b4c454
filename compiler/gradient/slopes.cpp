#include "compiler/gradient/slopes.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "compiler/derive/folds.h"
#include "compiler/gradient/weights.h"
#include "compiler/sema/conversions.h"
#include "compiler/support/internal_error.h"

namespace tkw::gradient {
namespace {

constexpr const char* kSayWhatItIs = "wrap the result in `with_derivative(y, x, slope)`, or in `stop_gradient`";

/// The `logsumexp` of nothing is minus infinity whatever the inputs, so its derivative is 0 and not 0 / 0.
ValueId slope_of_logarithm(Algebra& b, ValueId x) {
  if (!is_total_of_weights(b.kernel, x)) return b.inverse(x);
  return b.select(b.equal(x, b.like(x, 0)), b.like(x, 0), b.inverse(x));
}

Slope of_function(Algebra& b, Opcode code, ValueId x, ValueId y) {
  const auto number = [&](double value) { return b.like(x, value); };
  switch (code) {
    case Opcode::Neg: return {.is_negated = true};
    case Opcode::Abs:
      return {{b.select(b.less(x, number(0)), number(-1), number(1))}, false, b.apply(Opcode::Ne, {x, number(0)})};
    case Opcode::Sqrt: return {{b.over(number(0.5), y)}};
    case Opcode::Rsqrt: return {{b.times(b.times(y, y), y), number(0.5)}, true};
    case Opcode::Exp: return {{y}};
    case Opcode::Exp2: return {{y, number(std::numbers::ln2)}};
    case Opcode::Expm1: return {{b.apply(Opcode::Exp, {x})}};
    case Opcode::Log: return {{slope_of_logarithm(b, x)}};
    case Opcode::Log2: return {{slope_of_logarithm(b, x), number(std::numbers::log2e)}};
    case Opcode::Log1p: return {{b.inverse(b.plus(number(1), x))}};
    case Opcode::Sin: return {{b.apply(Opcode::Cos, {x})}};
    case Opcode::Cos: return {{b.apply(Opcode::Sin, {x})}, true};
    case Opcode::Tanh: return {{b.minus(number(1), b.times(y, y))}};
    case Opcode::Sigmoid: return {{b.times(y, b.minus(number(1), y))}};
    case Opcode::Erf: {
      const ValueId bell = b.apply(Opcode::Exp, {b.apply(Opcode::Neg, {b.times(x, x)})});
      return {{bell, number(2 * std::numbers::inv_sqrtpi)}};
    }
    default: throw InternalError("an operation on floats has no rule for its derivative");
  }
}

/// Where a mask has put an infinity in `other`, its product or quotient stays infinite as the second operand changes.
Slope beside(Algebra& b, ValueId other, Slope slope) {
  if (const std::optional<Masked> masked = as_masked(b, other)) slope.condition = masked->condition;
  return slope;
}

/// At a tie each operand gets half.
Slope of_extremum(Algebra& b, Opcode code, ValueId own, ValueId other) {
  const ValueId loses = code == Opcode::Max ? b.less(own, other) : b.less(other, own);
  return {{b.select(b.equal(own, other), b.like(own, 0.5), b.like(own, 1))}, false, b.negation(loses)};
}

Slope of_power(Algebra& b, ValueId base, ValueId exponent, bool by_base, ValueId y) {
  const ValueId zero = b.like(base, 0);
  if (by_base) {
    const ValueId lower = b.apply(Opcode::Pow, {base, b.minus(exponent, b.like(base, 1))});
    const ValueId is_steep = b.apply(Opcode::Ne, {exponent, zero});
    if (ir::constant_of(b.kernel, exponent)) return {{lower, exponent}, false, is_steep};
    // At an exponent of 0 the slope is 0, but it still changes with the exponent.
    return {{lower, exponent}, false, b.apply(Opcode::Or, {is_steep, is_finite(b, lower)})};
  }
  const ValueId is_flat = b.both(b.equal(base, zero), b.apply(Opcode::Le, {zero, exponent}));
  return {{y, b.apply(Opcode::Log, {base})}, false, b.negation(is_flat)};
}

/// Equal terms share the gradient, if they can be told by comparing. Otherwise the first takes it all.
Slope of_extreme_term(Algebra& b, const Op& reduce) {
  ValueId x = reduce.operands[0];
  const DimSet dims = derive::folded_dims(b.kernel, reduce);
  if (is_steady(b.kernel, x, dims)) {
    const ValueId wins = b.equal(x, reduce.result());
    return {{b.inverse(b.named(b.sum(b.masked(wins, b.like(x, 1)), dims), "ties"))}, false, wins};
  }
  Slope slope;
  for (const DimId dim : dims) {
    const ir::Attributes attributes{.dims = {dim}, .combiner = reduce.attributes.combiner};
    const ValueId at =
        b.value(Opcode::ArgReduce, {x, b.boolean(true)}, {Element::I64, b.dims(x) - DimSet{dim}}, attributes);
    slope.condition = b.both(slope.condition, b.equal(b.position(dim), at));
    x = b.reduce(attributes.combiner, x, {dim});
  }
  return slope;
}

/// Stands for a product with several factors of zero, whose sum is `zeros`. Its second derivative would take a pass for
/// each of them, so that is NaN where `matters`.
ValueId product_of_zeros(Algebra& b, ValueId zeros, ValueId matters) {
  const ValueId zero = b.broadcast(zeros, b.dims(matters));
  const ValueId slope = b.apply(Opcode::WithDerivative, {zero, zero, b.masked(matters, b.like(zero, NAN))});
  return b.apply(Opcode::WithDerivative, {zero, zero, slope});
}

/// The product of the other terms, which is not the quotient of the whole if one is zero.
Slope of_factor(Algebra& b, const Op& reduce) {
  const ValueId x = reduce.operands[0];
  const DimSet dims = derive::folded_dims(b.kernel, reduce);
  const ValueId one = b.like(x, 1);
  const ValueId is_zero = b.equal(x, b.like(x, 0));
  const ValueId own = b.masked(is_zero, one);
  const ValueId nonzero = b.select(is_zero, one, x);
  const ValueId other_zeros = b.minus(b.sum(own, dims), own);
  // With one other zero this is 0 times the rest, and is written so because its own derivative is not 0.
  const ValueId zeros = b.masked(is_zero, x);
  const ValueId other_zero = b.minus(b.sum(zeros, dims), zeros);
  const ValueId rest = b.over(b.reduce(Opcode::Mul, nonzero, dims), nonzero);
  const ValueId has_several = b.less(one, other_zeros);
  return {{b.select(has_several, product_of_zeros(b, other_zero, has_several),
                    b.times(rest, b.select(b.equal(other_zeros, one), other_zero, one)))}};
}

}  // namespace

std::optional<Slope> slope_of(Algebra& b, const Op& op, size_t i, ValueId y) {
  const ValueId x = op.operands[i];
  if (op.code == Opcode::Ptx) throw Refusal{op.loc, "inline PTX has no derivative", kSayWhatItIs};
  if (op.code == Opcode::Bitcast || !is_float(b.element(x)))
    throw Refusal{op.loc, "this is made of the bits of a float, so it has no derivative", kSayWhatItIs};
  switch (op.code) {
    case Opcode::Floor:
    case Opcode::Ceil:
    case Opcode::Round: return std::nullopt;
    case Opcode::Add:
    case Opcode::Convert:
    case Opcode::Broadcast: return Slope();
    case Opcode::Sub: return Slope{.is_negated = i == 1};
    case Opcode::Fma:
    case Opcode::Mul: return i == 2 ? Slope() : beside(b, op.operands[1 - i], {{op.operands[1 - i]}});
    case Opcode::Div:
      return i == 0 ? Slope{{b.inverse(op.operands[1])}} : beside(b, op.operands[0], {{y, b.inverse(x)}, true});
    case Opcode::Mod:
      return i == 0 ? Slope() : Slope{{b.apply(Opcode::Round, {b.over(b.minus(op.operands[0], y), x)})}, true};
    case Opcode::Min:
    case Opcode::Max: return of_extremum(b, op.code, x, op.operands[1 - i]);
    case Opcode::Pow: return of_power(b, op.operands[0], op.operands[1], i == 0, y);
    case Opcode::Select: return Slope{.condition = i == 1 ? op.operands[0] : b.negation(op.operands[0])};
    case Opcode::WithDerivative: return i % 2 == 1 ? std::optional(Slope{{op.operands[i + 1]}}) : std::nullopt;
    default: return of_function(b, op.code, x, y);
  }
}

bool is_steady(const Kernel& graph, ValueId x, DimSet dims) {
  std::set<ValueId> seen = {x};
  for (std::vector pending = {x}; !pending.empty();) {
    const ir::Type type = graph.type(pending.back());
    const Op& op = graph.def(pending.back());
    pending.pop_back();
    const bool rounds = op.attributes.combiner == Opcode::Add || op.attributes.combiner == Opcode::Mul;
    const bool sums = op.code == Opcode::Mma || op.code == Opcode::Scan || op.code == Opcode::Inverse ||
                      ir::has_function(op.code) || (op.code == Opcode::Reduce && !(type.dims & dims).empty());
    if (sums && rounds && is_float(type.element)) return false;
    for (const ValueId operand : op.operands) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return true;
}

ValueId is_finite(Algebra& b, ValueId x) { return b.less(b.apply(Opcode::Abs, {x}), b.like(x, HUGE_VAL)); }

ValueId times_slope(Algebra& b, const Slope& slope, ValueId tangent) {
  for (const ValueId factor : slope.factors) tangent = b.times(factor, tangent);
  return b.masked(slope.condition, tangent);
}

ValueId tangent_of_elementwise(Algebra& b, const Op& op, const std::function<bool(ValueId)>& is_varied,
                               const std::function<ValueId(ValueId)>& of) {
  const Element element = sema::promoted(b.element(op.result()));
  if (op.code == Opcode::Select) {
    const auto or_zero = [&](int i) { return of(op.operands[i]) ? of(op.operands[i]) : b.constant(element, 0.0); };
    return of(op.operands[1]) || of(op.operands[2]) ? b.select(op.operands[0], or_zero(1), or_zero(2)) : ValueId();
  }
  ValueId sum;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const std::optional<Slope> slope = is_varied(op.operands[i]) ? slope_of(b, op, i, op.result()) : std::nullopt;
    if (!slope || !of(op.operands[i])) continue;
    const ValueId term = times_slope(b, *slope, b.convert(of(op.operands[i]), element));
    sum = !slope->is_negated ? b.plus(sum, term) : sum ? b.minus(sum, term) : b.apply(Opcode::Neg, {term});
  }
  return sum;
}

Slope slope_of_reduction(Algebra& b, const Op& reduce) {
  if (reduce.attributes.combiner == Opcode::Add) return {};
  return reduce.attributes.combiner == Opcode::Mul ? of_factor(b, reduce) : of_extreme_term(b, reduce);
}

ValueId sources_of_running_maximum(Algebra& b, const Op& scan) {
  const DimId dim = scan.attributes.dims[0];
  const bool reversed = scan.attributes.reversed;
  const bool rises = scan.attributes.combiner == Opcode::Max;
  const ValueId lags = rises ? b.less(scan.operands[0], scan.result()) : b.less(scan.result(), scan.operands[0]);
  const ValueId sources = b.select(lags, reversed ? b.extent(dim) : b.i64(0), b.position(dim));
  return b.scan(reversed ? Opcode::Min : Opcode::Max, sources, dim, reversed);
}

Zeros::Zeros(Algebra& b, const Op& scan)
    : b_(b),
      x_(scan.operands[0]),
      dim_(scan.attributes.dims[0]),
      reversed_(scan.attributes.reversed),
      is_zero_(b.equal(x_, b.like(x_, 0))),
      count_(b.scan(Opcode::Add, b.select(is_zero_, b.i32(1), b.i32(0)), dim_, reversed_)) {}

ValueId Zeros::product_without(int n) const {
  return b_.scan(Opcode::Mul, b_.select(b_.both(is_zero_, b_.negation(has(n + 1))), b_.like(x_, 1), x_), dim_,
                 reversed_);
}

ValueId Zeros::slope_of_rest() const {
  return product_of_zeros(b_, b_.scan(Opcode::Add, b_.masked(is_zero_, x_), dim_, reversed_), has(3));
}

ValueId varying_as(Algebra& b, ValueId y, ValueId model) {
  return b.apply(Opcode::WithDerivative, {b.broadcast(y, b.dims(model)), model, b.like(y, 1)});
}

Refusal refusal_of_atomic_extremum(const Op& atomic) {
  if (atomic.attributes.combiner != Opcode::Max && atomic.attributes.combiner != Opcode::Min)
    return {atomic.loc, "an `atomic` that replaces a float has no derivative", "write it with a plain assignment"};
  return {atomic.loc, "an `atomic` maximum or minimum has no derivative",
          "write `amax` or `amin`, or wrap the value in `stop_gradient`"};
}

}  // namespace tkw::gradient
