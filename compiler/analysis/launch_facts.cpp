#include "compiler/analysis/launch_facts.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/mappable.h"

namespace tkw::analysis {

using symbolic::Expr;
using symbolic::Range;
using Kind = Formula::Kind;

namespace {

constexpr Range kAnyExtent = {0, (int64_t{1} << 48) - 1};
constexpr int64_t kLargestDivisor = 1 << 20;

Formula extent_leaf(int dim) { return Formula::leaf(Kind::Extent, dim); }

}  // namespace

Range range_of(Element element) {
  if (element == Element::Bool) return {0, 1};
  if (bits_of(element) == 64 || is_float(element)) return {};
  const int64_t count = int64_t{1} << bits_of(element);
  return is_unsigned(element) ? Range{0, count - 1} : Range{-count / 2, (count / 2) - 1};
}

LaunchFacts::LaunchFacts(const ir::Kernel& kernel, const ir::Facts& facts, std::vector<int64_t> symbols)
    : symbols_(std::move(symbols)), extents_(kernel.dims.size(), kAnyExtent), divisors_(kernel.dims.size(), 1) {
  const Range mappable = ir::mappable_extents(kernel);
  for (const ir::ParamId id : kernel.params.ids()) {
    const Parameter& param = kernel[id];
    const auto given = facts.tensors.find(id);
    ir::TensorFacts& tensor = tensors_.emplace_back(given == facts.tensors.end() ? ir::TensorFacts{} : given->second);
    tensor.strides.resize(param.dims.size());
    for (const int dim : param.dims) narrow(extent_leaf(dim), tensor.mappable ? mappable : kAnyExtent);
    if (tensor.mappable && tensor.contiguous) {
      int64_t& divisor = divisors_[param.dims[*tensor.contiguous]];
      divisor = std::lcm<int64_t>(divisor, ir::row_unit_if_mappable(kernel, id));
    }
    scalars_.push_back(range_of(param.element));
    if (is_float(param.element)) reals_.insert(id);
  }
  for (const auto& [dim, extents] : facts.extents) {
    const int index = kernel.original(dim).index;
    narrow(extent_leaf(index), {extents.least, extents.most});
    divisors_[index] = std::lcm(divisors_[index], extents.divisor);
  }

  // Definitions and assumptions come in any order, so go round until nothing changes.
  for (int round = 0; round <= kernel.dims.size(); ++round) {
    const std::vector<Range> before = extents_;
    for (const DimId id : kernel.dims.ids()) {
      const ir::Dim& dim = kernel[id];
      if (!dim.twin_of && !dim.extent) continue;
      const Range defined = dim.twin_of ? extent(dim.twin_of) : range(*dim.extent);
      narrow(extent_leaf(id.index), {defined.min, std::max<int64_t>(defined.max, 0)});
    }
    for (const ir::Condition& assumption : kernel.assumptions) learn(fold(assumption.formula));
    if (extents_ == before) break;
  }
}

std::optional<int> LaunchFacts::fastest_axis(ir::ParamId param) const {
  const ir::TensorFacts& facts = tensor(param);
  if (facts.strides.empty()) return std::nullopt;
  return facts.contiguous.value_or(static_cast<int>(facts.strides.size()) - 1);
}

void LaunchFacts::learn(const Formula& fact) {
  if (fact.operands.size() != 2) return;
  const Formula& left = fact.operands[0];
  const Formula& right = fact.operands[1];
  switch (fact.kind) {
    case Kind::And:
      learn(left);
      learn(right);
      break;
    case Kind::Lt: learn_order(left, right, 1); break;
    case Kind::Le: learn_order(left, right, 0); break;
    case Kind::Gt: learn_order(right, left, 1); break;
    case Kind::Ge: learn_order(right, left, 0); break;
    case Kind::Eq:
      learn_order(left, right, 0);
      learn_order(right, left, 0);
      if (left.kind == Kind::Mod && right.as_integer() == 0 && left.operands[0].kind == Kind::Extent) {
        const int64_t divisor = left.operands[1].as_integer().value_or(0);
        int64_t& known = divisors_[left.operands[0].index];
        if (divisor > 0 && divisor <= kLargestDivisor && known <= kLargestDivisor) known = std::lcm(known, divisor);
      }
      break;
    default: break;
  }
}

/// `low` is below `high`, or if `gap` is 0 perhaps equal.
void LaunchFacts::learn_order(const Formula& low, const Formula& high, int gap) {
  if (low.kind == Kind::Constant && high.kind == Kind::Scalar) {
    const double bound = std::visit([](auto held) { return static_cast<double>(held); }, low.value);
    if (bound > 0 || (bound == 0 && gap > 0)) positive_.emplace(high.index);
  }
  const Range below = range(low);
  const Range above = range(high);
  if (above.bounded()) narrow(low, {.max = above.max - gap});
  if (below.bounded()) narrow(high, {.min = below.min + gap});
}

void LaunchFacts::narrow(const Formula& leaf, Range range) {
  if (leaf.kind != Kind::Extent && leaf.kind != Kind::Scalar) return;
  Range& known = (leaf.kind == Kind::Extent ? extents_ : scalars_)[leaf.index];
  const Range both = {std::max(known.min, range.min), std::min(known.max, range.max)};
  // No launch gets past a contradiction, so either answer will do.
  if (both.min <= both.max) known = both;
}

Formula LaunchFacts::fold(const Formula& formula) const {
  return substitute(formula, [&](const Formula& leaf) -> std::optional<Formula> {
    if (leaf.kind == Kind::Symbol) return Formula::integer(symbols_[leaf.index]);
    if (leaf.kind != Kind::Extent || extents_[leaf.index].min != extents_[leaf.index].max) return std::nullopt;
    return Formula::integer(extents_[leaf.index].min);
  });
}

Range LaunchFacts::range(const Formula& formula) const {
  const std::optional<Expr> expr = to_expr(fold(formula));
  return expr ? expr->range() : Range{};
}

/// Nothing unless the formula is an integer that cannot wrap.
std::optional<Expr> LaunchFacts::to_expr(const Formula& formula) const {
  std::vector<Expr> operands;
  for (const Formula& operand : formula.operands) {
    std::optional<Expr> expr = to_expr(operand);
    if (!expr || !expr->range().bounded()) return std::nullopt;
    operands.push_back(std::move(*expr));
  }
  std::optional<Expr> result;
  switch (formula.kind) {
    case Kind::Constant: result = formula.as_integer(); break;
    case Kind::Extent: result = Expr::variable(formula.index, extents_[formula.index]); break;
    case Kind::Scalar:
      if (!reals_.contains(ir::ParamId(formula.index)))
        result = Expr::variable(~formula.index, scalars_[formula.index]);
      break;
    case Kind::Neg: result = -operands[0]; break;
    case Kind::Add: result = operands[0] + operands[1]; break;
    case Kind::Sub: result = operands[0] - operands[1]; break;
    case Kind::Mul: result = operands[0] * operands[1]; break;
    case Kind::Div: result = floor_div(operands[0], operands[1]); break;
    case Kind::Mod: result = floor_mod(operands[0], operands[1]); break;
    case Kind::CeilDiv: result = ceil_div(operands[0], operands[1]); break;
    case Kind::Min: result = min(operands[0], operands[1]); break;
    case Kind::Max: result = max(operands[0], operands[1]); break;
    default: break;
  }
  return result && result->range().bounded() ? result : std::nullopt;
}

}  // namespace tkw::analysis
