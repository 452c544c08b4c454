#include "compiler/ir/scalar.h"
#include "compiler/reference/frame.h"

namespace tkw::reference {

/// By forward substitution, in f64.
void run_inverse(Frame& frame, const ir::Op& op) {
  const DimId rows = op.attributes.dims[0];
  const DimId columns = op.attributes.dims[1];
  Order order = order_of({frame.dims(op.result()) - DimSet{rows, columns}, {rows}, {columns}});
  std::vector<Cell> cells = frame.arrange(op.operands[0], order);
  const size_t side = frame.shape.count(DimSet{rows});
  std::vector<double> row(side);
  for (size_t first = 0; first < cells.size(); first += side * side) {
    const auto at = [&](size_t i, size_t j) -> double& { return cells[first + (i * side) + j].real; };
    for (size_t i = 0; i < side; ++i) {
      for (size_t j = 0; j < side; ++j) row[j] = i == j ? 1 : 0;
      for (size_t k = 0; k < i; ++k) {
        for (size_t j = 0; j <= k; ++j) row[j] -= at(i, k) * at(k, j);
      }
      for (size_t j = 0; j < side; ++j) at(i, j) = row[j];
    }
  }
  for (Cell& x : cells) x = cell(ir::scalar::round_to(frame.element(op.result()), x.real));
  frame[op.result()] = {std::move(order), std::move(cells)};
}

}  // namespace tkw::reference
