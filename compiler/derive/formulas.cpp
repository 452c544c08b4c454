#include "compiler/derive/formulas.h"

#include <algorithm>

namespace tkw::derive {
namespace {

using ir::Opcode;
using Kind = Formula::Kind;

std::optional<Kind> kind_of(Opcode code) {
  switch (code) {
    case Opcode::Add: return Kind::Add;
    case Opcode::Sub: return Kind::Sub;
    case Opcode::Mul: return Kind::Mul;
    case Opcode::Div: return Kind::Div;
    case Opcode::CeilDiv: return Kind::CeilDiv;
    case Opcode::Min: return Kind::Min;
    case Opcode::Max: return Kind::Max;
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Formula> formula_of(const ir::Kernel& kernel, ir::ValueId value, std::initializer_list<Opcode> allowed,
                                  int depth) {
  if (kernel.type(value) != ir::Type{Element::I64}) return std::nullopt;
  const ir::Op& op = kernel.def(value);
  if (op.code == Opcode::Constant) return Formula::constant(op.attributes.number);
  if (op.code == Opcode::Extent) {
    const DimId dim = kernel.original(op.attributes.dims[0]);
    return kernel[dim].ragged ? std::nullopt : std::optional(Formula::leaf(Kind::Extent, dim.index));
  }
  const bool widens = op.code == Opcode::Convert && is_integer(kernel.type(op.operands[0]).element) &&
                      bits_of(kernel.type(op.operands[0]).element) < 64;
  const ir::Op& source = widens ? kernel.def(op.operands[0]) : op;
  if (std::ranges::count(allowed, source.code) == 0) return std::nullopt;
  if (source.code == Opcode::Scalar) return Formula::leaf(Kind::Scalar, source.attributes.param.index);
  const std::optional<Kind> kind = kind_of(op.code);
  if (!kind || depth == 0) return std::nullopt;
  const std::optional<Formula> left = formula_of(kernel, op.operands[0], allowed, depth - 1);
  const std::optional<Formula> right = formula_of(kernel, op.operands[1], allowed, depth - 1);
  if (!left || !right) return std::nullopt;
  return Formula::apply(*kind, {*left, *right});
}

}  // namespace tkw::derive
