#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/ir/scalar.h"
#include "compiler/reference/frame.h"

namespace tkw::reference {
namespace {

using ir::Opcode;
namespace scalar = ir::scalar;

/// Floats accumulate in f64 and round once, which is one of the orders that the language allows, and the best.
class Accumulator {
 public:
  Accumulator(Opcode combiner, Element element)
      : combiner_(combiner), element_(element), total_(cell(ir::identity_of(combiner, element))) {}

  void add(Cell x) {
    total_ = is_float(element_) ? cell(scalar::compute_unrounded(combiner_, total_.real, x.real, 0))
                                : cell(scalar::compute(combiner_, element_, total_.integer, x.integer, 0));
  }
  Cell total() const { return is_float(element_) ? cell(scalar::round_to(element_, total_.real)) : total_; }

 private:
  Opcode combiner_;
  Element element_;
  Cell total_;
};

struct Candidate {
  Cell value;
  int64_t position = 0;
};

/// NaN wins, then the value, then the lowest position.
template <typename T>
bool ranks_before(Element element, const Candidate& first, const Candidate& second, bool largest_first) {
  const T a = first.value.as<T>();
  const T b = second.value.as<T>();
  const bool is_earlier = first.position < second.position;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && (!std::isnan(b) || is_earlier);
  return a == b ? is_earlier : scalar::compare(Opcode::Lt, element, b, a) == largest_first;
}

}  // namespace

void run_reduce(Frame& frame, const ir::Op& op) {
  const DimSet kept = frame.dims(op.result());
  const DimSet reduced = frame.dims(op.operands[0]) - kept;
  const std::vector<Cell> x = frame.arrange(op.operands[0], order_of({kept, reduced}));
  const size_t length = frame.shape.count(reduced);
  Tile result = frame.shape.allocate(order_of({kept}));
  for (size_t row = 0; row < result.cells.size(); ++row) {
    Accumulator accumulator(op.attributes.combiner, frame.element(op.result()));
    for (size_t i = 0; i < length; ++i) accumulator.add(x[(row * length) + i]);
    result.cells[row] = accumulator.total();
  }
  frame[op.result()] = std::move(result);
}

void run_scan(Frame& frame, const ir::Op& op) {
  const DimSet along = {op.attributes.dims[0]};
  Order order = order_of({frame.dims(op.result()) - along, along});
  std::vector<Cell> cells = frame.arrange(op.operands[0], order);
  const size_t length = frame.shape.count(along);
  for (size_t first = 0; first < cells.size(); first += length) {
    Accumulator accumulator(op.attributes.combiner, frame.element(op.result()));
    for (Cell& x : std::span(cells).subspan(first, length)) {
      accumulator.add(x);
      x = accumulator.total();
    }
  }
  frame[op.result()] = {std::move(order), std::move(cells)};
}

void run_ranking(Frame& frame, const ir::Op& op) {
  const bool is_topk = op.code == Opcode::TopK;
  const DimId along = op.attributes.dims[0];
  const DimSet ranks = is_topk ? DimSet{op.attributes.dims[1]} : DimSet{};
  const DimSet kept = frame.dims(op.results[0]) - ranks;
  const Element element = frame.element(op.operands[0]);
  const std::vector<Cell> x = frame.arrange(op.operands[0], order_of({kept, {along}}));
  const std::vector<Cell> mask = frame.arrange(op.operands[1], order_of({kept, {along}}));
  const auto [start, length] = frame.shape[along];
  const size_t wanted = frame.shape.count(ranks);
  const bool largest_first = is_topk || op.attributes.combiner == Opcode::Max;

  Tile values = frame.shape.allocate(order_of({kept, ranks}));
  Tile positions = values;
  std::ranges::fill(values.cells, cell(ir::identity_of(Opcode::Max, element)));
  std::ranges::fill(positions.cells, cell(int64_t{-1}));
  const auto earlier = [&](int operand) {
    return is_topk ? frame.arrange(op.operands[operand], order_of({kept, ranks})) : positions.cells;
  };
  const std::vector<Cell> earlier_values = earlier(ir::kEarlierOperand);
  const std::vector<Cell> earlier_positions = earlier(ir::kEarlierOperand + 1);
  std::vector<Candidate> all;
  for (size_t row = 0; row * wanted < values.cells.size(); ++row) {
    all.clear();
    for (size_t i = row * wanted; i < (row + 1) * wanted; ++i) {
      if (earlier_positions[i].integer >= 0) all.push_back({earlier_values[i], earlier_positions[i].integer});
    }
    for (int64_t i = 0; i < length; ++i) {
      if (mask[(row * length) + i].integer != 0) all.push_back({x[(row * length) + i], start + i});
    }
    const size_t found = std::min(wanted, all.size());
    std::ranges::partial_sort(all, all.begin() + static_cast<ptrdiff_t>(found), [&](const auto& a, const auto& b) {
      return with_type(element, [&]<typename T>(T) { return ranks_before<T>(element, a, b, largest_first); });
    });
    for (size_t rank = 0; rank < found; ++rank) {
      values.cells[(row * wanted) + rank] = all[rank].value;
      positions.cells[(row * wanted) + rank] = cell(all[rank].position);
    }
  }
  if (is_topk) frame[op.results[0]] = std::move(values);
  frame[op.results.back()] = std::move(positions);
}

}  // namespace tkw::reference
