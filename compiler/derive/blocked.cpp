#include "compiler/derive/blocked.h"

namespace tkw::derive {

std::optional<Blocked> as_blocked(const Kernel& kernel, ValueId index) {
  const auto along = [&](ValueId x) {
    return kernel.def(x).code == Opcode::Position ? kernel.def(x).attributes.dims[0] : DimId();
  };
  const Op& sum = kernel.def(index);
  if (sum.code != Opcode::Add) return std::nullopt;
  const int inner = along(sum.operands[0]) ? 0 : 1;
  const Op& start = kernel.def(sum.operands[1 - inner]);
  if (start.code != Opcode::Mul) return std::nullopt;
  const int outer = along(start.operands[0]) ? 0 : 1;
  const Blocked blocked{along(start.operands[outer]), along(sum.operands[inner]), start.operands[outer],
                        sum.operands[inner]};
  const std::optional<Number> size = ir::constant_of(kernel, start.operands[1 - outer]);
  const bool holds = blocked.outer && blocked.inner && size && kernel[blocked.inner].extent == Formula::constant(*size);
  return holds ? std::optional(blocked) : std::nullopt;
}

}  // namespace tkw::derive
