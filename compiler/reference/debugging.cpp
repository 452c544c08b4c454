#include <fmt/format.h>

#include <algorithm>

#include "compiler/reference/frame.h"
#include "runtime/module/error.h"

namespace tkw::reference {
namespace {

/// As in " [B=1, M=3]": the workgroup's unit positions, and those of element `index`.
std::string describe_element(const Frame& frame, const Order& order, size_t index) {
  std::string text;
  const auto add = [&](DimId dim, int64_t position) {
    text += fmt::format("{}{}={}", text.empty() ? " [" : ", ", frame.kernel[dim].name, position);
  };
  for (const DimId dim : frame.kernel.grid) {
    if (is_unit(frame.kernel, dim)) add(dim, frame.shape[dim].start);
  }
  const std::vector<int64_t> positions = frame.shape.positions(order, index);
  for (size_t axis = 0; axis < order.size(); ++axis) add(order[axis], positions[axis]);
  return text.empty() ? text : text + "]";
}

std::string describe_value(Element element, Cell value) {
  if (element == Element::Bool) return value.integer != 0 ? "true" : "false";
  if (element == Element::U64) return std::to_string(static_cast<uint64_t>(value.integer));
  if (!is_float(element)) return std::to_string(value.integer);
  return element == Element::F64 ? fmt::format("{}", value.real) : fmt::format("{}", static_cast<float>(value.real));
}

}  // namespace

void run_print(const Frame& frame, const ir::Op& op, std::FILE* output) {
  const Order order = order_of({span_of(frame.kernel, op)});
  std::vector<std::vector<Cell>> operands;
  for (const ir::ValueId operand : op.operands) operands.push_back(frame.arrange(operand, order));
  for (size_t i = 0, count = frame.shape.count(order); i < count; ++i) {
    std::string line = op.attributes.text + describe_element(frame, order, i);
    for (size_t j = 0; j < operands.size(); ++j)
      line += " " + describe_value(frame.element(op.operands[j]), operands[j][i]);
    std::fputs((line + "\n").c_str(), output);
  }
}

void run_assert(const Frame& frame, const ir::Op& op) {
  const Order order = order_of({frame.dims(op.operands[0])});
  const std::vector<Cell> holds = frame.arrange(op.operands[0], order);
  const auto failure = std::ranges::find_if(holds, [](Cell x) { return x.integer == 0; });
  if (failure == holds.end()) return;
  const std::string& why = op.attributes.text;
  throw Error(fmt::format("assertion failed in `{}` at line {}{}{}{}", frame.kernel.name, op.loc.line,
                          describe_element(frame, order, failure - holds.begin()), why.empty() ? "" : ": ", why));
}

}  // namespace tkw::reference
