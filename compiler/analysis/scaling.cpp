#include "compiler/analysis/scaling.h"

#include <algorithm>
#include <cmath>

#include "compiler/analysis/indexing.h"

namespace tkw::analysis {

Scaled as_scaled(const Kernel& kernel, ValueId value, const std::function<bool(ValueId)>& may_pass) {
  constexpr size_t kMostSteps = 4;
  Scaled scaled{value};
  while (kernel.type(scaled.base).element == Element::F32 && scaled.steps.size() < kMostSteps) {
    const Op& op = kernel.def(scaled.base);
    if ((op.code != Opcode::Mul && op.code != Opcode::Div) || (may_pass && !may_pass(scaled.base))) break;
    const int side = op.code == Opcode::Div || kernel.type(op.operands[1]).is_scalar() ? 1 : 0;
    if (!kernel.type(op.operands[side]).is_scalar() || kernel.type(op.operands[1 - side]).is_scalar()) break;
    scaled.steps.insert(scaled.steps.begin(), {op.code, op.operands[side]});
    scaled.base = op.operands[1 - side];
  }
  return scaled;
}

ValueId without_zero(const Kernel& kernel, ValueId value) {
  const Op& op = kernel.def(value);
  for (int side = 0; side < 2 && op.code == Opcode::Add; ++side) {
    if (is_zero(kernel, op.operands[1 - side]) && kernel.type(op.operands[side]) == kernel.type(value))
      return op.operands[side];
  }
  return value;
}

bool is_positive(const Kernel& kernel, const LaunchFacts& known, ValueId scalar) {
  const Op& op = kernel.def(scalar);
  const auto number_of = [&](ValueId value) { return std::get<double>(constant_of(kernel, value).value_or(NAN)); };
  switch (op.code) {
    case Opcode::Scalar: return known.is_positive(op.attributes.param);
    // A factor below 1 could leave 0.
    case Opcode::Mul:
      return (number_of(op.operands[0]) >= 1 && is_positive(kernel, known, op.operands[1])) ||
             (number_of(op.operands[1]) >= 1 && is_positive(kernel, known, op.operands[0]));
    case Opcode::Select: {
      const auto tests_sign = [&](ValueId condition) {
        const Op& test = kernel.def(condition);
        return test.code == Opcode::Lt && test.operands[1] == op.operands[1] && number_of(test.operands[0]) >= 0;
      };
      return std::ranges::any_of(conjuncts_of(kernel, op.operands[0]), tests_sign) && number_of(op.operands[2]) > 0;
    }
    default: return std::isfinite(number_of(scalar)) && number_of(scalar) > 0;
  }
}

bool keeps_order(const Kernel& kernel, const LaunchFacts& known, const Scaled& scaled) {
  return std::ranges::all_of(scaled.steps, [&](Factoring step) {
    // An infinite divisor would make NaN of the minus infinity that stands for an absent element.
    const bool may_be_infinite =
        kernel.def(step.factor).code == Opcode::Scalar || kernel.def(step.factor).code == Opcode::Mul;
    return is_positive(kernel, known, step.factor) && !(step.by == Opcode::Div && may_be_infinite);
  });
}

bool means_lowest(const Kernel& kernel, ValueId condition, bool outcome, ValueId value) {
  const Op& test = kernel.def(condition);
  if (test.code == Opcode::Not) return means_lowest(kernel, test.operands[0], !outcome, value);
  if (!is_comparison(test.code) || std::ranges::count(test.operands, value) != 1) return false;
  const bool leads = test.operands[0] == value;
  if (constant_of(kernel, test.operands[leads ? 1 : 0]) != Number(-HUGE_VAL)) return false;
  return outcome ? test.code == Opcode::Eq || (test.code == Opcode::Le && leads)
                 : test.code == Opcode::Ne || (test.code == Opcode::Lt && !leads);
}

}  // namespace tkw::analysis
