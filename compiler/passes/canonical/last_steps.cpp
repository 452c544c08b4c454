// Moves what a loop does only at its last step to after the loop.
//
// Requires counted loops. Guarantees the same effects in the same order.
//
//     loop 0, %steps, 1, %zero { %i, %sum ->          becomes     %total = loop 0, %steps, 1, %zero { … }
//       %next = mma %a, %b, %sum                                  if (lt 0, %steps) { store %total }
//       if (eq %i, (sub %steps, 1)) { store %next }
//       yield %next }

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "compiler/analysis/indexing.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// The operand without which an `If` or a write does nothing.
int guard_of(const Op& op) { return op.code == Opcode::If ? 0 : kMaskOperand; }

class LastStepMover {
 public:
  LastStepMover(Kernel& kernel, const LaunchFacts& known)
      : kernel_(kernel), structure_(kernel), indexing_(kernel, known) {}

  bool run() {
    std::map<OpId, std::vector<OpId>> endings;
    for (const OpId id : structure_.ops()) {
      std::vector<OpId> ending = kernel_[id].code == Opcode::Loop ? ending_of(id) : std::vector<OpId>();
      if (!ending.empty()) endings[id] = std::move(ending);
    }
    if (endings.empty()) return false;
    Rewriter b(kernel_);
    b.run([&](OpId id) {
      b.keep(id);
      if (endings.contains(id)) move_out(b, id, endings[id]);
    });
    return true;
  }

 private:
  /// The effects that only the last step has, and that nothing in the loop follows or could see. The last comes first.
  std::vector<OpId> ending_of(OpId loop) {
    const std::vector<OpId>& body = kernel_[kernel_[loop].regions[0]].ops;
    const auto is_ordered = [&](const Op& op) {
      return has_effect(op) || (op.code == Opcode::Load && !is_constant(kernel_, op.attributes.param));
    };
    // Under a `where`, the last step may not run.
    if (std::ranges::any_of(body, [&](OpId id) { return kernel_[id].code == Opcode::Where; })) return {};
    std::vector<OpId> ending;
    for (const OpId id : body | std::views::reverse) {
      if (kernel_[id].code == Opcode::Yield || !holds_any(kernel_, id, is_ordered)) continue;
      if (!is_only_last(id, loop) || !can_follow(id, loop)) break;
      ending.push_back(id);
    }
    return ending;
  }

  bool is_only_last(OpId id, OpId loop) {
    const Op& op = kernel_[id];
    const bool is_guarded = op.code == Opcode::If ? kernel_[op.regions[1]].ops.size() == 1 : writes_global(op.code);
    return is_guarded && op.results.empty() &&
           std::ranges::any_of(conjuncts_of(kernel_, op.operands[guard_of(op)]),
                               [&](ValueId condition) { return fails_earlier(condition, kernel_[loop]); });
  }

  bool fails_earlier(ValueId condition, const Op& loop) {
    const Op& test = kernel_.def(condition);
    if (!is_comparison(test.code) || !is_integer(kernel_.type(test.operands[0]).element)) return false;
    // Here the counter's variable stands for how many steps come between this one and the last.
    const ValueId counter = counter_of(kernel_, loop);
    const Expr earlier = indexing_.exact(loop.operands[1]) - 2 - indexing_.exact(counter);
    const Expr gap =
        substitute(indexing_.exact(test.operands[1]) - indexing_.exact(test.operands[0]), [&](int variable) {
          return variable == Indexing::variable_of(counter) ? std::optional(earlier) : std::nullopt;
        });
    return is_zero(kernel_, loop.operands[0]) && constant_of(kernel_, loop.operands[2]) == Number(int64_t{1}) &&
           Indexing::decide(test.code, gap.range()) == false;
  }

  /// Whether all that it takes from the step can be made element by element from what the loop gives.
  bool can_follow(OpId id, OpId loop) const {
    std::set<ValueId> known = {counter_of(kernel_, kernel_[loop])};
    for (const Carried& carried : carried_by(kernel_, loop)) known.insert(value_of(kernel_, carried.sources[1]));
    for (std::vector<ValueId> pending = inputs_of(kernel_, structure_, id); !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (!structure_.defined_inside(value, loop) || !known.insert(value).second) continue;
      const Op& op = kernel_.def(value);
      if (!is_elementwise(op.code)) return false;
      pending.insert(pending.end(), op.operands.begin(), op.operands.end());
    }
    return true;
  }

  void move_out(Builder& b, OpId id, std::span<const OpId> ending) {
    const Op& loop = kernel_[id];
    Cloner cloner(b);
    for (const Carried& carried : carried_by(kernel_, id)) {
      const ValueId next = value_of(kernel_, carried.sources[1]);
      if (structure_.defined_inside(next, id)) cloner.map[next] = carried.result;
    }
    cloner.map[counter_of(kernel_, loop)] = b.apply(Opcode::Sub, {loop.operands[1], b.i64(1)});
    const ValueId any_step = b.apply(Opcode::Lt, {loop.operands[0], loop.operands[1]});
    for (const OpId effect : ending | std::views::reverse) {
      for (const ValueId input : inputs_of(kernel_, structure_, effect))
        cloner.clone_slice(input, [&](ValueId value) { return structure_.defined_inside(value, id); });
      const int guard = guard_of(kernel_[effect]);
      const ValueId runs = b.apply(Opcode::And, {any_step, cloner(kernel_[effect].operands[guard])});
      kernel_[cloner.clone(effect)].operands[guard] = runs;
      std::erase(kernel_[loop.regions[0]].ops, effect);
    }
  }

  Kernel& kernel_;
  Structure structure_;
  Indexing indexing_;
};

}  // namespace

void last_steps(Kernel& kernel, Context& context) {
  if (LastStepMover(kernel, context.known).run()) simplify(kernel, context);
}

}  // namespace tkw::passes
