#include "compiler/gradient/partition.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace tkw::gradient {
namespace {

using Kind = Formula::Kind;

/// Subscripts are short, and this bounds the search in one whose parts are shared.
constexpr int kMostDepth = 8;
/// Of a multiple in a subscript, so that no sum of them overflows.
constexpr int64_t kLargest = int64_t{1} << 24;
constexpr int64_t kMostInterleaved = 8;

/// A sum of multiples of positions and of extents. That of no dimension is 1.
struct Linear {
  std::map<DimId, int64_t> positions;
  std::map<DimId, int64_t> extents;

  bool operator==(const Linear&) const = default;
};

Linear number(int64_t value) { return value == 0 ? Linear() : Linear{.extents = {{DimId(), value}}}; }

/// `a + times * b`.
std::optional<Linear> added(std::optional<Linear> a, const std::optional<Linear>& b, int64_t times) {
  if (!a || !b || std::abs(times) > kLargest) return std::nullopt;
  for (const auto terms : {&Linear::positions, &Linear::extents}) {
    for (const auto [dim, multiple] : *b.*terms) {
      if (multiple < -kLargest || multiple > kLargest) return std::nullopt;
      if (((*a.*terms)[dim] += times * multiple) == 0) (*a.*terms).erase(dim);
    }
  }
  return a;
}

std::optional<Linear> multiplied(const std::optional<Linear>& a, const std::optional<Linear>& b) {
  for (const auto& [factor, other] : {std::pair(a, b), std::pair(b, a)}) {
    if (factor && factor->positions.empty() && factor->extents.size() == 1 && factor->extents.contains(DimId()))
      return added(Linear(), other, factor->extents.at(DimId()));
  }
  return std::nullopt;
}

Linear extent_of(const Kernel& graph, DimId dim);

/// Only of a formula that cannot be negative, since an extent would then be 0.
std::optional<Linear> linear_of(const Kernel& graph, const Formula& formula) {
  if (const std::optional<int64_t> value = formula.as_integer()) return number(std::max<int64_t>(*value, 0));
  if (formula.kind == Kind::Extent) return extent_of(graph, DimId(formula.index));
  const auto is_negative = [](const Formula& operand) { return operand.as_integer().value_or(0) < 0; };
  if ((formula.kind != Kind::Add && formula.kind != Kind::Mul) || std::ranges::any_of(formula.operands, is_negative))
    return std::nullopt;
  const std::optional<Linear> left = linear_of(graph, formula.operands[0]);
  const std::optional<Linear> right = linear_of(graph, formula.operands[1]);
  return formula.kind == Kind::Add ? added(left, right, 1) : multiplied(left, right);
}

Linear extent_of(const Kernel& graph, DimId dim) {
  const std::optional<Formula>& formula = graph[dim].extent;
  return (formula ? linear_of(graph, *formula) : std::nullopt).value_or(Linear{.extents = {{dim, 1}}});
}

std::optional<Linear> linear_of(const Kernel& graph, ValueId x, int depth = 0) {
  const Op& op = graph.def(x);
  if (op.code == Opcode::Constant) return number(op.attributes.integer());
  if (op.code == Opcode::Position) return Linear{.positions = {{op.attributes.dims[0], 1}}};
  if (op.code == Opcode::Extent) return extent_of(graph, op.attributes.dims[0]);
  if ((op.code != Opcode::Add && op.code != Opcode::Sub && op.code != Opcode::Mul) || depth > kMostDepth)
    return std::nullopt;
  const std::optional<Linear> left = linear_of(graph, op.operands[0], depth + 1);
  const std::optional<Linear> right = linear_of(graph, op.operands[1], depth + 1);
  return op.code == Opcode::Mul ? multiplied(left, right) : added(left, right, op.code == Opcode::Add ? 1 : -1);
}

/// `stride * @dim + start`.
struct Run {
  DimId dim;
  int64_t stride = 1;
  Linear start;

  bool operator==(const Run&) const = default;
};

class Partitioner {
 public:
  Partitioner(Algebra& b, ParamId tensor, size_t axis) : b_(b), tensor_(b.kernel[tensor]), result_{axis} {}

  bool add(OpId access) {
    const std::span<const ValueId> indices = ir::indices_of(graph_[access]);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      if (axis != result_.axis && indices[axis] != b_.position(DimId(tensor_.dims[axis]))) return false;
    }
    const std::optional<Linear> index = linear_of(graph_, indices[result_.axis]);
    if (!index || index->positions.size() != 1) return false;
    const auto [dim, stride] = *index->positions.begin();
    const Run run{dim, stride, {.extents = index->extents}};
    const size_t place = result_.places[access] = std::ranges::find(runs_, run) - runs_.begin();
    if (place == runs_.size()) {
      runs_.push_back(run);
      result_.parts.push_back(indices[result_.axis]);
    }
    const DimSet span = (dims_of(tensor_) - DimSet{own()}) | DimSet{dim};
    return !dims_of(tensor_).contains(dim) && ir::span_of(graph_, graph_[access]) == span;
  }

  std::optional<Partition> finish() {
    if (runs_.size() < 2 || !(runs_[0].stride == 1 ? chain() : interleave())) return std::nullopt;
    if (end_ != extent_of(graph_, own())) {
      const Formula left = Formula::apply(Kind::Sub, {Formula::leaf(Kind::Extent, own().index), length_});
      result_.rest.push_back(b_.plus(taken_, b_.position(b_.spare_dim("REST", left, {}))));
    }
    return std::move(result_);
  }

 private:
  DimId own() const { return DimId(tensor_.dims[result_.axis]); }

  /// The parts so far cover so many times the extent of `dim` more.
  void cover(DimId dim, int64_t times) {
    end_ = added(end_, extent_of(graph_, dim), times);
    const Formula more = Formula::apply(Kind::Mul, {Formula::integer(times), Formula::leaf(Kind::Extent, dim.index)});
    length_ = taken_ ? Formula::apply(Kind::Add, {length_, more}) : more;
    taken_ = b_.plus(taken_, b_.times(b_.i64(times), b_.extent(dim)));
  }

  /// Whether each part starts where another ends.
  bool chain() {
    for (std::vector<Run> left = runs_; !left.empty();) {
      const auto next =
          std::ranges::find_if(left, [&](const Run& run) { return run.stride == 1 && run.start == end_; });
      if (next == left.end()) return false;
      cover(next->dim, 1);
      left.erase(next);
    }
    return true;
  }

  /// Whether each takes another of every few positions.
  bool interleave() {
    const auto [dim, stride, start] = runs_[0];
    if (stride < 2 || stride > kMostInterleaved) return false;
    std::vector<int64_t> missing;
    for (int64_t offset = 0; offset < stride; ++offset) {
      if (std::ranges::count(runs_, Run{dim, stride, number(offset)}) == 0) missing.push_back(offset);
    }
    if (std::ssize(runs_) + std::ssize(missing) != stride) return false;
    for (const int64_t offset : missing)
      result_.rest.push_back(b_.plus(b_.times(b_.i64(stride), b_.position(dim)), b_.i64(offset)));
    cover(dim, stride);
    return true;
  }

  Algebra& b_;
  const Kernel& graph_ = b_.kernel;
  const Parameter& tensor_;
  Partition result_;
  std::vector<Run> runs_;
  // Where the parts end, in three forms.
  std::optional<Linear> end_ = Linear();
  Formula length_;
  ValueId taken_;
};

}  // namespace

std::optional<Partition> partition_of(Algebra& b, std::span<const OpId> accesses) {
  if (accesses.size() < 2) return std::nullopt;
  const ParamId tensor = b.kernel[accesses[0]].attributes.param;
  for (size_t axis = 0; axis < b.kernel[tensor].dims.size(); ++axis) {
    Partitioner partitioner(b, tensor, axis);
    if (std::ranges::all_of(accesses, [&](OpId access) { return partitioner.add(access); }))
      return partitioner.finish();
  }
  return std::nullopt;
}

}  // namespace tkw::gradient
