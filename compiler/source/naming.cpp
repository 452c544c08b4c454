#include "compiler/source/naming.h"

#include <algorithm>

#include "compiler/ir/structure.h"

namespace tkw::source {
namespace {

using namespace ir;

/// How far to look through operations that only adjust a value.
constexpr int kMostDepth = 3;

std::string word_for(const Kernel& kernel, ValueId value, int depth) {
  const std::string& given = kernel[value].name;
  if (!given.empty()) return given.substr(given.rfind('.') + 1);
  const Op& op = kernel.def(value);
  const Element element = kernel.type(value).element;
  if (element == Element::Bool) return "mask";
  if (depth > kMostDepth) return "t";
  for (const Carried& carried : carried_by(kernel, kernel[value].def)) {
    if (carried.result == value) return word_for(kernel, value_of(kernel, carried.sources.back()), depth + 1);
  }
  switch (op.code == Opcode::Reduce ? op.attributes.combiner : op.code) {
    case Opcode::Max: return "top";
    case Opcode::Min: return "least";
    case Opcode::Mma: return "acc";
    case Opcode::Inverse: return "inverse";
    case Opcode::ArgSort:
    case Opcode::ArgReduce:
    case Opcode::TopK: return is_float(element) ? "best" : "at";
    case Opcode::Add: {
      const auto is_sum = [&](ValueId x) { return kernel.def(x).code == Opcode::Reduce; };
      return op.code == Opcode::Reduce || std::ranges::any_of(op.operands, is_sum) ? "total" : "t";
    }
    case Opcode::Div: return constant_of(kernel, op.operands[0]) ? "inverse" : "t";
    case Opcode::Convert: return word_for(kernel, op.operands[0], depth + 1);
    case Opcode::Select: return word_for(kernel, op.operands[constant_of(kernel, op.operands[1]) ? 2 : 1], depth + 1);
    default: return "t";
  }
}

}  // namespace

std::string name_to_suit(const Kernel& kernel, ValueId value) { return word_for(kernel, value, 0); }

}  // namespace tkw::source
