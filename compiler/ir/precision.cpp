#include "compiler/ir/precision.h"

#include <algorithm>
#include <limits>
#include <set>

#include "compiler/ir/slice.h"

namespace tkw::ir {
namespace {

constexpr double kSingleTolerance = 0x1p-14;  ///< A few functions good to 1e-5, or a long sum in another order.
constexpr double kDoubleTolerance = 0x1p-40;
constexpr double kEightBitProductTolerance = 0x1p-8;  ///< Tensor cores add those products in about 14 bits.
constexpr int kAtomicRoundings = 4;                   ///< Each update rounds, in an order that varies.

/// Below this, a float's steps stop shrinking, or `f32` arithmetic may flush it to zero.
double least_step_of(Element element) {
  return std::max(decode_float(element, 1), element == Element::F64 ? 0.0 : std::numeric_limits<float>::min());
}

/// Whether a value is the result of rounding something that was computed.
bool is_narrowed(const Kernel& kernel, ValueId value) {
  const Element element = kernel.type(value).element;
  return is_float(element) && element < Element::F32 && kernel.def(value).code == Opcode::Convert;
}

double tolerance_of(const Kernel& kernel, const Op& op, ValueId operand) {
  const Element element = kernel.type(operand).element;
  if (!is_float(element)) return 0;
  double tolerance = element == Element::F64 ? kDoubleTolerance : kSingleTolerance;
  const bool moves = op.code == Opcode::Store || op.code == Opcode::Broadcast;
  if (!moves && is_narrowed(kernel, operand)) {
    tolerance = std::max(tolerance, epsilon_of(element) * (element == Element::TF32 ? 4 : 1));
  }
  if (op.code == Opcode::Mma && bits_of(element) == 8) tolerance = std::max(tolerance, kEightBitProductTolerance);
  if (op.code == Opcode::Atomic) tolerance = std::max(tolerance, kAtomicRoundings * epsilon_of(element));
  return tolerance;
}

bool holds_rounded_floats(const Kernel& kernel, ParamId tensor) {
  std::vector<ValueId> pending;
  walk(kernel, kernel.body, [&](OpId id) {
    if (kernel[id].code == Opcode::Store && kernel[id].attributes.param == tensor)
      pending.push_back(kernel[id].operands[kDataOperand]);
  });
  std::set<ValueId> seen;
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const Op& op = kernel.def(value);
    if (!seen.insert(value).second || !is_elementwise(op.code) || kernel.type(value).element == Element::Bool) continue;
    if (is_float(kernel.type(value).element) && op.code != Opcode::Convert && op.code != Opcode::Broadcast) return true;
    pending.insert(pending.end(), op.operands.begin(), op.operands.end());
  }
  return false;
}

}  // namespace

double epsilon_of(Element element) {
  if (element == Element::TF32) return 0x1p-10;
  return decode_float(element, encode_float(element, 1) + 1) - 1;
}

double tolerance_of(const Kernel& kernel, ParamId tensor) {
  double tolerance = kDoubleTolerance;
  for (const auto& [op, operand] : slice_of(kernel, writes_to(kernel, tensor)))
    tolerance = std::max(tolerance, tolerance_of(kernel, kernel[op], operand));
  return tolerance;
}

Allowance allowance_of(const Kernel& kernel, ParamId tensor, double tolerance, double typical) {
  const Element element = kernel[tensor].element;
  // 4-bit elements are compared as the bytes that hold them.
  if (tolerance == 0 || bits_of(element) == 4) return {};
  if (!is_float(element)) return {.absolute = holds_rounded_floats(kernel, tensor) ? 1.0 : 0.0};
  return {.relative = tolerance + epsilon_of(element), .absolute = (tolerance * typical) + least_step_of(element)};
}

}  // namespace tkw::ir
