#include "compiler/gradient/poles.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <vector>

#include "compiler/gradient/weights.h"
#include "compiler/ir/structure.h"

namespace tkw::gradient {
namespace {

// Values may share their operands, so these bound the searches.
constexpr int kMostDepth = 6;
constexpr size_t kMostSeen = 64;

/// Whether it is made of constants, extents and scalar parameters.
bool is_setting(const Kernel& graph, ValueId x, int depth) {
  const Op& op = graph.def(x);
  if (op.operands.empty()) return op.code != Opcode::Position;
  return depth < kMostDepth && ir::is_elementwise(op.code) &&
         std::ranges::all_of(op.operands, [&](ValueId operand) { return is_setting(graph, operand, depth + 1); });
}

bool is_kept_from_zero(const Kernel& graph, ValueId x, int depth = 0) {
  if (is_setting(graph, x, 0)) return ir::constant_of(graph, x) != Number(0.0);
  if (is_total_of_weights(graph, x)) return true;
  const Op& op = graph.def(x);
  const auto is_kept = [&](ValueId operand) {
    return depth < kMostDepth && is_kept_from_zero(graph, operand, depth + 1);
  };
  switch (op.code) {
    case Opcode::Add:
    case Opcode::Max: return std::ranges::any_of(op.operands, is_kept);
    case Opcode::Broadcast:
    case Opcode::Convert:
    case Opcode::Div:
    case Opcode::Mul:
    case Opcode::Sqrt: return std::ranges::all_of(op.operands, is_kept);
    default: return false;
  }
}

/// The operand that the operation has a pole in, if any.
ValueId argument_of_pole(const Op& op) {
  switch (op.code) {
    case Opcode::Div:
    case Opcode::Mod: return op.operands[1];
    case Opcode::Log:
    case Opcode::Log1p:
    case Opcode::Log2:
    case Opcode::Pow:
    case Opcode::Rsqrt:
    case Opcode::Sqrt: return op.operands[0];
    default: return {};
  }
}

}  // namespace

bool may_meet_pole(const Kernel& graph, ValueId x, const std::set<ValueId>& conditions) {
  std::set<ValueId> tested;
  for (const ValueId condition : conditions) {
    const Op& op = graph.def(condition);
    const Op& test = op.code == Opcode::Not ? graph.def(op.operands[0]) : op;
    if (test.operands.size() == 2) tested.insert(test.operands.begin(), test.operands.end());
  }
  std::set<ValueId> seen = {x};
  for (std::vector pending = {x}; !pending.empty() && seen.size() < kMostSeen;) {
    const Op& op = graph.def(pending.back());
    pending.pop_back();
    if (!ir::is_elementwise(op.code)) continue;
    if (const ValueId argument = argument_of_pole(op);
        argument && !tested.contains(argument) && !is_kept_from_zero(graph, argument))
      return true;
    std::ranges::copy_if(op.operands, std::back_inserter(pending), [&](ValueId operand) {
      return is_float(graph.type(operand).element) && seen.insert(operand).second;
    });
  }
  return false;
}

bool has_poles(const Kernel& kernel) {
  return ir::any_op(kernel, [&](const Op& op) {
    const ValueId argument = argument_of_pole(op);
    return argument && is_float(kernel.type(argument).element);
  });
}

}  // namespace tkw::gradient
