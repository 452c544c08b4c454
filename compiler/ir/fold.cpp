#include "compiler/ir/fold.h"

#include "compiler/ir/operations.h"
#include "compiler/ir/scalar.h"

namespace tkw::ir {
namespace {

Number truth(bool holds) { return int64_t{holds ? 1 : 0}; }

std::optional<Number> fold_bitcast(Element result, Element operand, const Number& x) {
  if (is_float(operand) && std::isnan(std::get<double>(x))) return std::nullopt;
  const uint64_t bits = is_float(operand) ? scalar::bits_of_float(operand, std::get<double>(x))
                                          : std::get<int64_t>(x) & (~uint64_t{0} >> (64 - bits_of(operand)));
  if (!is_float(result)) return scalar::wrap(result, static_cast<int64_t>(bits));
  const double real = scalar::float_of_bits(result, bits);
  return std::isnan(real) ? std::nullopt : std::optional<Number>(real);
}

template <typename T>
Number fold_as(Opcode code, Element result, Element operand, std::span<const Number> operands) {
  const auto at = [&](size_t i) { return i < operands.size() ? std::get<T>(operands[i]) : T{}; };
  if (code == Opcode::Convert) {
    return is_float(result) ? Number(scalar::to_float(result, at(0), operand))
                            : Number(scalar::to_integer(result, at(0)));
  }
  if (code == Opcode::IsNan) return truth(std::isnan(at(0)));
  if (is_comparison(code)) return truth(scalar::compare(code, operand, at(0), at(1)));
  return scalar::compute(code, result, at(0), at(1), at(2));
}

}  // namespace

std::optional<Number> fold(Opcode code, Element result, Element operand, std::span<const Number> operands) {
  if (!is_elementwise(code)) return std::nullopt;
  switch (code) {
    case Opcode::Ptx:
    case Opcode::WithDerivative: return std::nullopt;
    case Opcode::Broadcast: return operands[0];
    case Opcode::Select: return operands[std::get<int64_t>(operands[0]) != 0 ? 1 : 2];
    case Opcode::Bitcast: return fold_bitcast(result, operand, operands[0]);
    case Opcode::RandomBits:
      return scalar::random_bits(result, std::get<int64_t>(operands[0]), std::get<int64_t>(operands[1]));
    case Opcode::Uniform: return scalar::uniform(std::get<int64_t>(operands[0]), std::get<int64_t>(operands[1]));
    default:
      return is_float(operand) ? fold_as<double>(code, result, operand, operands)
                               : fold_as<int64_t>(code, result, operand, operands);
  }
}

}  // namespace tkw::ir
