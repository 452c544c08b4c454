#include <algorithm>

#include "compiler/ir/scalar.h"
#include "compiler/reference/frame.h"

namespace tkw::reference {
namespace {

using ir::Opcode;
namespace scalar = ir::scalar;

/// Applies a function to the operands' elements, in place of the first's.
class Mapper {
 public:
  explicit Mapper(std::vector<std::vector<Cell>> operands) : operands_(std::move(operands)) {}

  /// Operands that the operation lacks repeat its last.
  template <typename Function>
  void map(const Function& function) {
    Cell* a = operands_[0].data();
    const Cell* b = operands_[std::min<size_t>(1, operands_.size() - 1)].data();
    const Cell* c = operands_.back().data();
    for (size_t i = 0, count = operands_[0].size(); i < count; ++i) a[i] = function(a[i], b[i], c[i]);
  }

  std::vector<Cell> take() { return std::move(operands_[0]); }

 private:
  std::vector<std::vector<Cell>> operands_;
};

Cell bitcast(Cell x, Element from, Element to) {
  const uint64_t bits =
      is_float(from) ? scalar::bits_of_float(from, x.real) : x.integer & (~uint64_t{0} >> (64 - bits_of(from)));
  return is_float(to) ? cell(scalar::float_of_bits(to, bits)) : cell(scalar::wrap(to, static_cast<int64_t>(bits)));
}

/// The operations that read their operands as `T`.
template <typename T>
void map_typed(Mapper& mapper, Opcode code, Element operand, Element result) {
  if (code == Opcode::Convert && is_float(result)) {
    mapper.map([=](Cell x, Cell, Cell) { return cell(scalar::to_float(result, x.as<T>(), operand)); });
  } else if (code == Opcode::Convert) {
    mapper.map([=](Cell x, Cell, Cell) { return cell(scalar::to_integer(result, x.as<T>())); });
  } else if (code == Opcode::IsNan) {
    mapper.map([](Cell x, Cell, Cell) { return cell(std::isnan(x.as<T>())); });
  } else if (is_comparison(code)) {
    mapper.map([=](Cell a, Cell b, Cell) { return cell(scalar::compare(code, operand, a.as<T>(), b.as<T>())); });
  } else {
    mapper.map(
        [=](Cell a, Cell b, Cell c) { return cell(scalar::compute(code, result, a.as<T>(), b.as<T>(), c.as<T>())); });
  }
}

}  // namespace

std::vector<Cell> map_elements(Opcode code, Element operand, Element result, std::vector<std::vector<Cell>> operands) {
  Mapper mapper(std::move(operands));
  switch (code) {
    case Opcode::Broadcast: break;
    case Opcode::Select: mapper.map([](Cell c, Cell a, Cell b) { return c.integer != 0 ? a : b; }); break;
    case Opcode::Bitcast: mapper.map([&](Cell x, Cell, Cell) { return bitcast(x, operand, result); }); break;
    case Opcode::RandomBits:
      mapper.map([&](Cell seed, Cell n, Cell) { return cell(scalar::random_bits(result, seed.integer, n.integer)); });
      break;
    case Opcode::Uniform:
      mapper.map([](Cell seed, Cell n, Cell) { return cell(scalar::uniform(seed.integer, n.integer)); });
      break;
    default: with_type(operand, [&]<typename T>(T) { map_typed<T>(mapper, code, operand, result); });
  }
  return mapper.take();
}

void run_elementwise(Frame& frame, const ir::Op& op) {
  const ir::Type& type = frame.kernel.type(op.result());
  const auto widest =
      std::ranges::find(op.operands, type.dims, [&](ir::ValueId operand) { return frame.dims(operand); });
  Order order = widest == op.operands.end() ? order_of({type.dims}) : frame[*widest].order;
  std::vector<std::vector<Cell>> operands;
  for (const ir::ValueId operand : op.operands) operands.push_back(frame.arrange(operand, order));
  frame[op.result()] = {std::move(order),
                        map_elements(op.code, frame.element(op.operands.back()), type.element, std::move(operands))};
}

}  // namespace tkw::reference
