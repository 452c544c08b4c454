#include "compiler/analysis/intervals.h"

#include <algorithm>

#include "compiler/analysis/recompute.h"
#include "compiler/ir/aliasing.h"
#include "compiler/symbolic/interval.h"

namespace tkw::analysis {
namespace {

namespace interval = symbolic::interval;

/// A tile that reads no more than this many elements, as from a table of blocks, has each read as a scalar.
constexpr int64_t kFewElements = 16;
/// The largest tile that each wave searches for itself.
constexpr int64_t kSmallTile = 1024;
/// No width above this is worth knowing, and products of those below cannot overflow.
constexpr int64_t kWide = int64_t{1} << 30;

}  // namespace

Interval Intervals::of(ValueId value) {
  if (kernel_.type(value).is_scalar()) return {value, value, 0};
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  Interval interval = derive(value);
  // Terms that cancel, or a tile that is known to be aligned, make an index narrower than its steps suggest.
  const Expr expr = indexing_.exact(value);
  const Expr part = indexing_.tile_part(expr);
  const auto is_data = [&](int variable) {
    const ValueId unknown = Indexing::value_behind(variable);
    return unknown && !kernel_.type(unknown).is_scalar();
  };
  const std::optional<Expr> lowest = indexing_.lowest(expr);
  const int64_t width =
      lowest && Range{-kWide, kWide}.contains(part.range()) ? part.range().max - part.range().min : kWide;
  if (width < interval.width.value_or(kWide) && !part.mentions(is_data)) {
    const Element element = kernel_.type(value).element;
    const ValueId low = b_.convert(indexing_.materialise(b_, *lowest), element);
    interval = {low, b_.convert(indexing_.materialise(b_, *lowest + width), element), width, interval.is_informed};
  }
  if (interval.width > kWide) interval.width.reset();
  for (const ValueId operand : kernel_.def(value).operands) {
    const bool is_vague = known_.contains(operand) && !known_[operand].is_informed;
    if (is_vague && is_elementwise(kernel_.def(value).code) && kernel_.def(value).code != Opcode::And)
      interval.is_informed = false;
  }
  return known_[value] = interval;
}

Interval Intervals::limits(ValueId value) {
  const Element element = kernel_.type(value).element;
  const Range range = element == Element::U64 ? Range{0, -1} : indexing_.range(value);
  return {b_.constant(element, range.min), b_.constant(element, range.max), std::nullopt,
          kernel_.def(value).code == Opcode::Iota};
}

Interval Intervals::if_valid(ValueId is_valid, const Interval& ends, ValueId value) {
  const Interval all = limits(value);
  const ValueId low = b_.apply(Opcode::Select, {is_valid, ends.low, all.low});
  return {low, b_.apply(Opcode::Select, {is_valid, ends.high, all.high})};
}

/// If a narrow interval wraps in the middle, its ends come out the wrong way round, and it says nothing.
Interval Intervals::unless_wrapped(const Interval& ends, ValueId value) {
  return if_valid(b_.apply(Opcode::Le, {ends.low, ends.high}), ends, value);
}

/// Whether a sum or a difference of scalars lies on the side of `left` that the sign of `right` says.
ValueId Intervals::is_unwrapped(Opcode code, ValueId left, ValueId right, ValueId result) {
  const ValueId is_negative = b_.apply(Opcode::Lt, {right, b_.constant(kernel_.type(right).element, int64_t{0})});
  return b_.apply(Opcode::Eq, {is_negative, code == Opcode::Add ? b_.apply(Opcode::Lt, {result, left})
                                                                : b_.apply(Opcode::Lt, {left, result})});
}

/// For an operation that never falls as either operand rises.
Interval Intervals::each(Opcode code, const Interval& a, const Interval& b) {
  const ValueId low = b_.apply(code, {a.low, b.low});
  return {low, b_.apply(code, {a.high, b.high})};
}

Interval Intervals::negated(const Interval& condition) {
  const ValueId low = b_.apply(Opcode::Not, {condition.high});
  return {low, b_.apply(Opcode::Not, {condition.low})};
}

Interval Intervals::comparison(const Op& op) {
  const auto as_integer = [&](ValueId value) {
    const Interval x = of(value);
    if (bits_of(kernel_.type(value).element) >= 32) return x;
    const ValueId low = b_.convert(x.low, Element::I32);
    return Interval{low, b_.convert(x.high, Element::I32)};
  };
  const Interval left = as_integer(op.operands[0]);
  const Interval right = as_integer(op.operands[1]);
  if (op.code == Opcode::Lt || op.code == Opcode::Le) return each(op.code, {left.high, left.low}, right);
  const Interval below = each(Opcode::Le, {left.high, left.low}, right);
  const Interval equal = each(Opcode::And, below, each(Opcode::Le, {right.high, right.low}, left));
  return op.code == Opcode::Eq ? equal : negated(equal);
}

std::optional<Interval> Intervals::arithmetic(const Op& op) {
  const Range type = range_of(kernel_.type(op.result()).element);
  const Range left = indexing_.range(op.operands.front());
  const Range right = indexing_.range(op.operands.back());
  const auto fits = [&](Range range) { return range.bounded() && type.contains(range); };
  const Interval a = of(op.operands.front());
  const Interval b = of(op.operands.back());
  const std::optional<int64_t> both = a.width && b.width ? std::optional(*a.width + *b.width) : std::nullopt;
  const bool is_constant = right.min == right.max;
  Interval result;
  switch (op.code) {
    case Opcode::Neg:
    case Opcode::Abs: {
      if (type.min == 0) return std::nullopt;
      const ValueId low = b_.apply(Opcode::Neg, {a.high});
      const Interval opposite{low, b_.apply(Opcode::Neg, {a.low}), a.width};
      // Where the interval holds 0, its low end comes out below that, which is still a bound.
      result = op.code == Opcode::Neg ? opposite : each(Opcode::Max, a, opposite);
      if (fits(interval::multiply(left, {-1, -1}))) break;
      // The least integer is its own opposite.
      const ValueId least = b_.constant(kernel_.type(op.result()).element, type.min);
      return if_valid(b_.apply(Opcode::Lt, {least, a.low}), result, op.result());
    }
    case Opcode::Min:
    case Opcode::Max: result = each(op.code, a, b); break;
    case Opcode::Add:
    case Opcode::Sub: {
      const bool adds = op.code == Opcode::Add;
      const Interval term = adds ? b : Interval{b.high, b.low};
      result = each(op.code, a, term);
      if (fits(interval::add(left, adds ? right : interval::multiply(right, {-1, -1})))) break;
      if (both) return unless_wrapped(result, op.result());
      const ValueId low_holds = is_unwrapped(op.code, a.low, term.low, result.low);
      const ValueId high_holds = is_unwrapped(op.code, a.high, term.high, result.high);
      return if_valid(b_.apply(Opcode::And, {low_holds, high_holds}), result, op.result());
    }
    case Opcode::Mul: {
      if (!fits(interval::multiply(left, right))) return std::nullopt;
      const Interval straight = each(Opcode::Mul, a, b);
      const Interval crossed = each(Opcode::Mul, a, {b.high, b.low});
      const Interval least = each(Opcode::Min, straight, crossed);
      const Interval most = each(Opcode::Max, straight, crossed);
      const ValueId low = b_.apply(Opcode::Min, {least.low, least.high});
      result = left.min >= 0 && right.min >= 0 ? straight : Interval{low, b_.apply(Opcode::Max, {most.low, most.high})};
      if (is_constant && a.width && std::abs(right.min) <= kWide) result.width = *a.width * std::abs(right.min);
      return result;
    }
    case Opcode::Div:
    case Opcode::CeilDiv:
    case Opcode::Shr: {
      const bool shifts = op.code == Opcode::Shr;
      if (b.low != b.high || right.min < 0 || (shifts && right.max > 30)) return std::nullopt;
      result = each(op.code, a, b);
      const int64_t divisor = shifts ? int64_t{1} << right.min : std::max<int64_t>(right.min, 1);
      if (a.width) result.width = *a.width == 0 ? 0 : ((*a.width - 1) / divisor) + 1;
      return result;
    }
    default: return std::nullopt;
  }
  result.width = both;
  return result;
}

/// The extremes of the box of elements between the bounds of its subscripts.
std::optional<Interval> Intervals::few_elements(const Op& load) {
  std::vector<ValueId> operands = load.operands;
  if (!is_true(kernel_, operands[kMaskOperand]) || !kernel_.type(operands[kDataOperand]).is_scalar())
    return std::nullopt;
  std::vector<Interval> box;
  int64_t count = 1;
  for (const ValueId index : indices_of(load)) {
    count *= box.emplace_back(of(index)).width.value_or(kFewElements) + 1;
    if (count > kFewElements) return std::nullopt;
  }
  operands[kMaskOperand] = b_.boolean(true);
  const Element element = kernel_.type(load.result()).element;
  const bool is_bool = element == Element::Bool;
  Interval all;
  for (int64_t place = 0; place < count; ++place) {
    int64_t rest = place;
    for (size_t axis = 0; axis < box.size(); ++axis) {
      const int64_t side = box[axis].width.value() + 1;
      const ValueId index = b_.apply(Opcode::Add, {box[axis].low, b_.i64(rest % side)});
      operands[kFirstIndexOperand + axis] =
          rest % side == 0 ? box[axis].low : b_.apply(Opcode::Min, {index, box[axis].high});
      rest /= side;
    }
    ValueId x = b_.value(Opcode::Load, operands, {element}, {.param = load.attributes.param});
    if (!is_bool && bits_of(element) < 32) x = b_.convert(x, Element::I32);
    all.low = place == 0 ? x : b_.apply(is_bool ? Opcode::And : Opcode::Min, {all.low, x});
    all.high = place == 0 ? x : b_.apply(is_bool ? Opcode::Or : Opcode::Max, {all.high, x});
  }
  return all;
}

std::optional<Interval> Intervals::extremes(ValueId load) {
  const Type type = kernel_.type(load);
  if (volume_of(kernel_, type.dims) > kSmallTile || !may_search_(load) || !is_recomputable(kernel_, load))
    return std::nullopt;
  const Element element = bits_of(type.element) < 32 ? Element::I32 : type.element;
  ValueId is_present = b_.boolean(true);
  for (const ValueId mask : presence_) {
    if (type.dims.contains(kernel_.type(mask).dims)) is_present = b_.apply(Opcode::And, {is_present, mask});
  }
  const auto extreme = [&](Opcode combiner) {
    const ValueId x = b_.convert(load, element);
    const ValueId masked =
        b_.apply(Opcode::Select, {is_present, x, b_.constant(element, identity_of(combiner, element))});
    return b_.value(Opcode::WaveReduce, {masked}, {element}, {.combiner = combiner});
  };
  const ValueId low = extreme(Opcode::Min);
  return Interval{low, extreme(Opcode::Max)};
}

Interval Intervals::derive(ValueId value) {
  const Op& op = kernel_.def(value);
  const Element element = kernel_.type(value).element;
  const auto as_result = [&](const Interval& x) {
    const ValueId low = b_.convert(x.low, element);
    return Interval{low, b_.convert(x.high, element), x.width};
  };
  if (const Expr expr = indexing_.exact(value); indexing_.dims_of(expr).empty()) {
    const ValueId same = indexing_.materialise(b_, expr);
    return as_result({same, same, 0});
  }
  const auto is_opaque = [&](ValueId x) {
    return is_float(kernel_.type(x).element) || kernel_.type(x).element == Element::U64;
  };
  if (!op.regions.empty() || op.operands.empty() || is_opaque(value) || std::ranges::any_of(op.operands, is_opaque))
    return limits(value);
  const ValueId x = op.operands[0];
  if (is_comparison(op.code)) return comparison(op);
  std::optional<Interval> found;
  switch (op.code) {
    case Opcode::Broadcast: return of(x);
    case Opcode::Convert: {
      const Range from = indexing_.range(x);
      if (range_of(element).contains(from)) return as_result(of(x));
      if (bits_of(element) == 32 && of(x).width) return unless_wrapped(as_result(of(x)), value);
      if (element != Element::Bool) break;
      const ValueId zero = b_.constant(kernel_.type(x).element, int64_t{0});
      return comparison({.code = Opcode::Ne, .operands = {x, zero}});
    }
    case Opcode::Load:
      if (!is_constant(kernel_, op.attributes.param)) break;
      found = few_elements(op);
      if (!found) found = extremes(value);
      if (found) found = as_result(*found);
      break;
    case Opcode::Select: {
      if (element == Element::Bool || bits_of(element) < 32) break;
      const Interval condition = of(x);
      const Interval a = of(op.operands[1]);
      const Interval b = of(op.operands[2]);
      const auto end = [&](Opcode outer, ValueId if_true, ValueId if_false) {
        const ValueId either =
            b_.apply(Opcode::Select, {condition.high, b_.apply(outer, {if_true, if_false}), if_false});
        return b_.apply(Opcode::Select, {condition.low, if_true, either});
      };
      const ValueId low = end(Opcode::Min, a.low, b.low);
      return {low, end(Opcode::Max, a.high, b.high)};
    }
    case Opcode::Not:
      if (element == Element::Bool) return negated(of(x));
      break;
    case Opcode::And:
    case Opcode::Or:
      if (element != Element::Bool) break;
      found = of(x);
      return each(op.code, *found, of(op.operands[1]));
    default:
      if (is_elementwise(op.code) && op.operands.size() <= 2 && element != Element::Bool) found = arithmetic(op);
  }
  return found ? *found : limits(value);
}

}  // namespace tkw::analysis
