// Drops what a loop does differently at its first step, where the code of the other steps would give the same.
//
// Requires counted loops. Guarantees the same results, and that a sum which starts from zero is not zeroed again.
//
//     loop 0, %steps, 1, %zero { %i, %sum ->
//       %from = select (eq %i, 0), %zero, %sum
//       yield (mma %a, %b, %from) }                 becomes     yield (mma %a, %b, %sum) }

#include <algorithm>
#include <map>

#include "compiler/analysis/indexing.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// A bound on the comparison of two values, whose operations may share operands.
constexpr int kMostCompared = 256;

class FirstStepRemover {
 public:
  FirstStepRemover(Kernel& kernel, const LaunchFacts& known)
      : kernel_(kernel), structure_(kernel), indexing_(kernel, known) {}

  bool run() {
    bool changed = false;
    for (const OpId id : structure_.ops()) {
      Op& op = kernel_[id];
      if ((op.code != Opcode::Select && op.code != Opcode::If) || !structure_.loop_of(id) ||
          !kernel_.type(op.operands[0]).is_scalar() || holds_any(kernel_, id, has_effect))
        continue;
      for (const bool outcome : {true, false}) {
        if (!is_needless(id, outcome)) continue;
        Builder b(kernel_, kernel_.body);
        insert_before(b, structure_, id, [&] { op.operands[0] = b.boolean(!outcome); });
        changed = true;
        break;
      }
    }
    return changed;
  }

 private:
  /// Whether a choice has that outcome only at first steps, where the other outcome gives the same.
  bool is_needless(OpId choice, bool outcome) {
    const Op& op = kernel_[choice];
    const auto arm = [&](bool truth) {
      return op.code == Opcode::Select ? std::span(op.operands).subspan(truth ? 1 : 2, 1)
                                       : std::span(kernel_[kernel_[op.regions[truth ? 0 : 1]].ops.back()].operands);
    };
    initial_.clear();
    budget_ = kMostCompared;
    for (OpId loop = structure_.loop_of(choice); loop; loop = structure_.loop_of(loop)) {
      if (kernel_[loop].code != Opcode::Loop || !fails_later(op.operands[0], outcome, loop)) continue;
      for (const Carried& carried : carried_by(kernel_, loop))
        initial_[carried.arguments[0]] = value_of(kernel_, carried.sources[0]);
    }
    return !initial_.empty() && are_same(arm(outcome), arm(!outcome));
  }

  /// Whether `condition` cannot have that outcome after the first step of `loop`.
  bool fails_later(ValueId condition, bool outcome, OpId loop) {
    const Op& op = kernel_.def(condition);
    if (--budget_ < 0) return false;
    if (op.code == Opcode::Not) return fails_later(op.operands[0], !outcome, loop);
    if (op.code == (outcome ? Opcode::And : Opcode::Or))
      return fails_later(op.operands[0], outcome, loop) || fails_later(op.operands[1], outcome, loop);
    if (kernel_[condition].def == loop) {
      return std::ranges::any_of(carried_by(kernel_, loop), [&](const Carried& flag) {
        return flag.arguments[0] == condition &&
               constant_of(kernel_, value_of(kernel_, flag.sources[1])) == Number(int64_t{outcome ? 0 : 1});
      });
    }
    if (!is_comparison(op.code) || !is_integer(kernel_.type(op.operands[0]).element)) return false;
    const ValueId counter = counter_of(kernel_, kernel_[loop]);
    const Expr next = indexing_.exact(counter) + 1;
    const auto later = [&](ValueId side) {
      return substitute(indexing_.exact(side), [&](int variable) {
        return variable == Indexing::variable_of(counter) ? std::optional(next) : std::nullopt;
      });
    };
    return Indexing::decide(op.code, (later(op.operands[1]) - later(op.operands[0])).range()) == !outcome;
  }

  ValueId at_first_step(ValueId value) const {
    if (kernel_.def(value).code == Opcode::Broadcast) return at_first_step(kernel_.def(value).operands[0]);
    if (initial_.contains(value)) return at_first_step(initial_.at(value));
    const Op& op = kernel_.def(value);
    for (int side = 0; side < 2 && op.code == Opcode::Add; ++side) {
      // Zero may join a product's terms, which are added in any order.
      if (kernel_.def(op.operands[side]).code == Opcode::Mma && is_zero(kernel_, at_first_step(op.operands[1 - side])))
        return op.operands[side];
    }
    return value;
  }

  bool are_same(std::span<const ValueId> left, std::span<const ValueId> right) {
    return std::ranges::equal(left, right, [&](ValueId one, ValueId other) {
      one = at_first_step(one);
      other = at_first_step(other);
      if (one == other) return true;
      const Op& op = kernel_.def(one);
      const Op& twin = kernel_.def(other);
      // Equal leaves are one value already.
      const bool repeats = op.code == Opcode::Load ? is_constant(kernel_, op.attributes.param)
                                                   : is_elementwise(op.code) || is_across_tile(op.code);
      return --budget_ > 0 && repeats && op.results.size() == 1 && op.code == twin.code &&
             kernel_.type(one) == kernel_.type(other) && op.attributes == twin.attributes &&
             are_same(op.operands, twin.operands);
    });
  }

  Kernel& kernel_;
  Structure structure_;
  Indexing indexing_;
  std::map<ValueId, ValueId> initial_;  ///< Of what the loops carry that are taken to be at their first step.
  int budget_ = 0;
};

}  // namespace

void first_steps(Kernel& kernel, Context& context) {
  if (FirstStepRemover(kernel, context.known).run()) simplify(kernel, context);
}

}  // namespace tkw::passes
