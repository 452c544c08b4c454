// Drops what a loop does differently at its first step, where the code of the other steps would give the same.
//
// Requires counted loops. Guarantees the same results, and that a sum which starts from zero is not zeroed again.
//
//     loop 0, %steps, 1, %zero { %i, %sum ->
//       %from = select (eq %i, 0), %zero, %sum
//       yield (mma %a, %b, %from) }                 becomes     yield (mma %a, %b, %sum) }
//
// The body is folded twice: with what is known at the first step, and with what is known at any later one. An operand
// that is a constant at the later steps becomes that, if its operation gives the same with it at the first.

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "compiler/ir/aliasing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/canonical/folding.h"
#include "compiler/passes/canonical/value_table.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

// These keep the work in proportion to the kernel.
constexpr int kMostLoops = 4;
constexpr int kMostRounds = 2;

std::vector<ValueId>& yields_of(Kernel& kernel, BlockId region) { return kernel[kernel[region].ops.back()].operands; }

/// Some steps of a loop, and what its values come to at those, as far as that has been worked out.
struct StepValues {
  OpId loop;
  std::map<ValueId, ValueId> values;
};

/// Folds values in a block that is no part of the kernel. What it can tell to be equal is one value, with no broadcast.
class Evaluator : public Builder {
 public:
  Evaluator(Kernel& kernel, const Structure& structure, const LaunchFacts& known)
      : Builder(kernel, kernel.blocks.add({})), structure_(structure), indexing_(kernel, known) {}

  ValueId value(Opcode code, std::vector<ValueId> operands, Type type, Attributes attributes) override {
    const bool folds = is_elementwise(code) && code != Opcode::Broadcast;
    if (const ValueId folded = folds ? fold(code, operands, type.element) : ValueId()) return folded;
    auto key = ValueTable::key_of(code, operands, type, attributes);
    ValueId result = table_.find(kernel, key, attributes);
    if (!result) result = table_.add(std::move(key), Builder::value(code, std::move(operands), type, attributes));
    const std::optional<int64_t> number =
        folds && is_integer(type.element) ? indexing_.modular(result).as_constant() : std::nullopt;
    return number ? constant(type.element, *number) : result;
  }

  ValueId at(StepValues& steps, ValueId value) {
    const Op& op = kernel.def(value);
    if (op.code == Opcode::Broadcast) return at(steps, op.operands[0]);
    if (op.code != Opcode::Constant && !structure_.defined_inside(value, steps.loop)) return value;
    if (!steps.values.contains(value)) {
      const std::vector<ValueId> results = results_at(steps, op, op.operands);
      for (size_t i = 0; i < results.size(); ++i) steps.values[op.results[i]] = results[i];
    }
    return steps.values.try_emplace(value, value).first->second;
  }

  /// What `op` would give for `operands`. None unless that follows from values alone.
  std::vector<ValueId> results_at(StepValues& steps, const Op& op, std::vector<ValueId> operands) {
    if (op.code == Opcode::If) return choices_at(steps, op, at(steps, operands[0]));
    const bool is_function = op.code == Opcode::Load
                                 ? is_constant(kernel, op.attributes.param)
                                 : is_leaf(op.code) || is_elementwise(op.code) || is_across_tile(op.code);
    if (!is_function || op.results.size() != 1 || op.code == Opcode::Broadcast) return {};
    Type type = kernel.type(op.result());
    if (is_elementwise(op.code)) type.dims = {};
    for (ValueId& operand : operands) {
      operand = broadcast(at(steps, operand), is_elementwise(op.code) ? DimSet() : kernel.type(operand).dims);
      if (is_elementwise(op.code)) type.dims |= kernel.type(operand).dims;
    }
    return {value(op.code, std::move(operands), type, op.attributes)};
  }

 private:
  std::vector<ValueId> choices_at(StepValues& steps, const Op& branch, ValueId condition) {
    const auto arm = [&](int region, size_t i) { return at(steps, yields_of(kernel, branch.regions[region])[i]); };
    std::vector<ValueId> results;
    for (size_t i = 0; i < branch.results.size(); ++i)
      results.push_back(apply(Opcode::Select, {condition, arm(0, i), arm(1, i)}));
    return results;
  }

  /// Beyond what `simplify` does, it knows what the identity that a fold starts from does to the first term.
  ValueId fold(Opcode code, std::span<const ValueId> operands, Element element) {
    if (code == Opcode::Fma && (is_zero(kernel, operands[0]) || is_zero(kernel, operands[1])))
      return apply(Opcode::Add, {apply(Opcode::Mul, {operands[0], operands[1]}), operands[2]});
    for (int side = 0; side < 2 && (code == Opcode::Add || code == Opcode::Min || code == Opcode::Max); ++side) {
      // Adding zero changes -0, but a sum has had a zero among its terms anyway.
      const Op& other = kernel.def(operands[1 - side]);
      const bool is_sum =
          other.code == Opcode::Mma || (other.code == Opcode::Reduce && other.attributes.combiner == code);
      if (constant_of(kernel, operands[side]) == identity_of(code, element) && (code != Opcode::Add || is_sum))
        return operands[1 - side];
    }
    return fold_elementwise(*this, indexing_, code, operands, element);
  }

  const Structure& structure_;
  Indexing indexing_;
  ValueTable table_;
};

class FirstStepRemover {
 public:
  FirstStepRemover(Kernel& kernel, const LaunchFacts& known)
      : kernel_(kernel), structure_(kernel), evaluator_(kernel, structure_, known) {}

  bool run() {
    std::vector<Finding> findings;
    for (const OpId id : structure_.ops()) {
      if (!is_elementwise(kernel_[id].code) && kernel_[id].code != Opcode::If) continue;
      std::optional<Finding> found;
      for (int i = 0; i < std::ssize(kernel_[id].operands) && !found; ++i) found = examine({id, i});
      if (found) findings.push_back(std::move(*found));
    }
    for (const Finding& each : findings) settle(each);
    return !findings.empty();
  }

 private:
  /// An operand that may as well be a constant.
  struct Finding {
    Use use;
    ValueId usual;
    /// The results of an `If` that would change, such as the flag that it clears. It only passes those on.
    std::vector<size_t> passed_on;
  };

  std::optional<Finding> examine(Use use) {
    const OpId id = use.op;
    const Op& op = kernel_[id];
    const ValueId operand = value_of(kernel_, use);
    if (!kernel_.type(operand).is_scalar()) return std::nullopt;
    // It is `usual` unless all of `loops` are at their first steps.
    ValueId usual;
    std::vector<OpId> loops;
    OpId loop = structure_.loop_of(id);
    for (int i = 0; i < kMostLoops && loop; ++i, loop = structure_.loop_of(loop)) {
      const ValueId then = structure_.defined_inside(operand, loop) ? evaluator_.at(later(loop), operand) : ValueId();
      if (!then || !constant_of(kernel_, then) || (usual && usual != then)) continue;
      usual = then;
      loops.push_back(loop);
    }
    if (!usual || holds_any(kernel_, id, has_effect)) return std::nullopt;
    std::vector<ValueId> operands = op.operands;
    operands[use.operand] = usual;
    const std::vector<ValueId> as_written = evaluator_.results_at(first(loops), op, op.operands);
    const std::vector<ValueId> as_usual = evaluator_.results_at(first(loops), op, operands);
    Finding found{use, usual};
    for (size_t i = 0; i < as_written.size(); ++i) {
      if (as_written[i] == as_usual[i]) continue;
      const auto computes = [&](BlockId arm) { return structure_.defined_inside(yields_of(kernel_, arm)[i], id); };
      if (op.code != Opcode::If || std::ranges::any_of(op.regions, computes)) return std::nullopt;
      found.passed_on.push_back(i);
    }
    return found.passed_on.size() < as_written.size() ? std::optional(found) : std::nullopt;
  }

  void settle(const Finding& found) {
    Op& op = kernel_[found.use.op];
    Builder b(kernel_, kernel_.body);
    b.loc = op.loc;
    insert_before(b, structure_, found.use.op, [&] {
      for (const size_t i : found.passed_on) {
        ValueId& then = yields_of(kernel_, op.regions[0])[i];
        ValueId& otherwise = yields_of(kernel_, op.regions[1])[i];
        then = otherwise = b.apply(Opcode::Select, {op.operands[0], then, otherwise});
      }
      op.operands[found.use.operand] = kernel_[Cloner(b).clone(kernel_[found.usual].def)].result();
    });
  }

  /// The first step of each of `loops`, which are listed from the innermost.
  StepValues& first(const std::vector<OpId>& loops) {
    const auto [entry, is_new] = first_.try_emplace(loops, StepValues{loops.back()});
    StepValues& steps = entry->second;
    for (const OpId id : std::span(loops).first(is_new ? loops.size() : 0) | std::views::reverse) {
      const Op& loop = kernel_[id];
      for (const Carried& carried : carried_by(kernel_, id)) {
        const ValueId initial = evaluator_.at(steps, value_of(kernel_, carried.sources[0]));
        for (const ValueId argument : carried.arguments) steps.values[argument] = initial;
      }
      // Under a `where`, the first step that runs may be any.
      if (loop.code == Opcode::Loop && !holds_any(kernel_, id, is(Opcode::Where)))
        steps.values[counter_of(kernel_, loop)] = evaluator_.at(steps, loop.operands[0]);
    }
    return steps;
  }

  /// The other steps. A scalar to which the first step gives a constant has that, if those steps give it no other.
  StepValues& later(OpId id) {
    if (later_.contains(id)) return later_.at(id);
    const Op& loop = kernel_[id];
    const auto next = [&](StepValues& steps, const Carried& carried) {
      return evaluator_.at(steps, value_of(kernel_, carried.sources[1]));
    };
    std::vector<Carried> flags = carried_by(kernel_, id);
    std::erase_if(flags, [&](const Carried& each) {
      return !kernel_.type(each.result).is_scalar() || !constant_of(kernel_, next(first({id}), each));
    });
    for (int round = 0;; ++round) {
      if (round == kMostRounds) flags.clear();
      StepValues& steps = later_[id] = {id};
      if (loop.code == Opcode::Loop) {
        const ValueId counter = counter_of(kernel_, loop);
        steps.values[counter] = evaluator_.apply(Opcode::Add, {counter, loop.operands[2]});
      }
      for (const Carried& flag : flags) {
        for (const ValueId argument : flag.arguments) steps.values[argument] = next(first({id}), flag);
      }
      const auto changes = [&](const Carried& flag) { return next(steps, flag) != steps.values[flag.arguments[0]]; };
      if (std::erase_if(flags, changes) == 0) return steps;
    }
  }

  Kernel& kernel_;
  Structure structure_;
  Evaluator evaluator_;
  std::map<std::vector<OpId>, StepValues> first_;
  std::map<OpId, StepValues> later_;
};

}  // namespace

void first_steps(Kernel& kernel, Context& context) {
  if (FirstStepRemover(kernel, context.known).run()) simplify(kernel, context);
}

}  // namespace tkw::passes
