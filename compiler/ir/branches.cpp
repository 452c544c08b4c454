#include "compiler/ir/branches.h"

#include <utility>
#include <vector>

#include "compiler/ir/rewriter.h"

namespace tkw::ir {

// Any operation but an effect is safe to run on the side not taken: a load checks its bounds, and nothing traps.
void remove_branches(Kernel& kernel, const std::function<bool(OpId)>& is_wanted) {
  Rewriter b(kernel);
  ValueId guard;
  const auto guarded = [&](ValueId condition) { return guard ? b.apply(Opcode::And, {guard, condition}) : condition; };
  const auto splice_under = [&](ValueId condition, BlockId region) {
    const ValueId outer = std::exchange(guard, guarded(condition));
    std::vector<ValueId> yielded = b.splice(region);
    guard = outer;
    return yielded;
  };
  b.run([&](OpId id) {
    Op& op = kernel[id];
    if (writes_global(op.code)) op.operands[kMaskOperand] = guarded(op.operands[kMaskOperand]);
    if (op.code == Opcode::Assert && guard)
      op.operands[0] = b.apply(Opcode::Or, {b.apply(Opcode::Not, {guard}), op.operands[0]});
    if (op.code != Opcode::If || (is_wanted && !guard && !is_wanted(id))) return b.keep(id);
    const ValueId condition = op.operands[0];
    const std::vector<ValueId> then = splice_under(condition, op.regions[0]);
    const std::vector<ValueId> otherwise = splice_under(b.apply(Opcode::Not, {condition}), op.regions[1]);
    for (size_t i = 0; i < op.results.size(); ++i)
      b.replace(op.results[i], b.apply(Opcode::Select, {condition, then[i], otherwise[i]}));
  });
}

}  // namespace tkw::ir
