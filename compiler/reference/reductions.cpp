#include <algorithm>

#include "compiler/ir/builder.h"
#include "compiler/ir/function.h"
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
    for (size_t i = 0; i < length; ++i) {
      Cell& x = cells[first + (op.attributes.reversed ? length - 1 - i : i)];
      accumulator.add(x);
      x = accumulator.total();
    }
  }
  frame[op.result()] = {std::move(order), std::move(cells)};
}

void run_with_function(Frame& frame, const ir::Op& op) {
  using Column = std::vector<Cell>;  // One element of each row.
  const DimSet along = {op.attributes.dims[0]};
  const DimSet rows = frame.dims(op.result()) - along;
  const Order order = order_of({along, rows});
  const auto width = static_cast<ptrdiff_t>(frame.shape.count(rows));
  const auto length = static_cast<ptrdiff_t>(frame.shape.count(along));
  const std::vector<Element> parts = ir::elements_of(frame.kernel, ir::parts_of(op));
  const std::vector<Cell> mask = frame.arrange(op.operands[0], order);
  std::vector<std::vector<Cell>> tiles;
  std::vector<Column> totals;
  for (const ir::ValueId part : ir::parts_of(op)) tiles.push_back(frame.arrange(part, order));
  for (const ir::ValueId start : ir::starts_of(op)) totals.push_back(frame.arrange(start, order_of({rows})));
  const auto perform = [&](const ir::Function::Step& step, Element last, std::vector<Column> operands) {
    return step.code == Opcode::Constant ? Column(width, cell(ir::number_of(step)))
                                         : map_elements(step.code, last, step.element, std::move(operands));
  };
  for (ptrdiff_t i = 0; i < length; ++i) {
    const ptrdiff_t first = (op.attributes.reversed ? length - 1 - i : i) * width;
    std::vector<Column> arguments = totals;
    for (const std::vector<Cell>& tile : tiles)
      arguments.emplace_back(tile.begin() + first, tile.begin() + first + width);
    const std::vector<Column> next = ir::evaluate(op.attributes.function, parts, std::move(arguments), perform);
    for (size_t part = 0; part < parts.size(); ++part) {
      for (ptrdiff_t row = 0; row < width; ++row) {
        if (mask[first + row].integer != 0) totals[part][row] = next[part][row];
        tiles[part][first + row] = totals[part][row];
      }
    }
  }
  for (size_t part = 0; part < parts.size(); ++part) {
    frame[op.results[part]] = op.code == Opcode::ScanWith ? Tile{order, std::move(tiles[part])}
                                                          : Tile{order_of({rows}), std::move(totals[part])};
  }
}

void run_argsort(Frame& frame, const ir::Op& op) {
  const DimSet along = {op.attributes.dims[0]};
  Order order = order_of({frame.dims(op.result()) - along, along});
  std::vector<Cell> cells = frame.arrange(op.operands[0], order);
  const Element element = frame.element(op.operands[0]);
  const bool falls = op.attributes.reversed;
  std::vector<Candidate> row(frame.shape.count(along));
  for (size_t first = 0; first < cells.size(); first += row.size()) {
    // A rising order is the reverse of the falling one in which ties go to the highest position.
    for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = {cells[first + i], falls ? i : -i};
    std::ranges::sort(row, [&](const Candidate& a, const Candidate& b) {
      return with_type(element, [&]<typename T>(T) { return ranks_before<T>(element, a, b, true); });
    });
    if (!falls) std::ranges::reverse(row);
    for (size_t i = 0; i < row.size(); ++i) cells[first + i] = cell(std::abs(row[i].position));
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
