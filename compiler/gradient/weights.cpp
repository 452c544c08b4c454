#include "compiler/gradient/weights.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <utility>
#include <vector>

#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"

namespace tkw::gradient {
namespace {

/// Takes off the selections that choose `otherwise`, and gives their conjuncts.
std::set<ValueId> unmask(const Kernel& graph, ValueId& x, double otherwise) {
  std::set<ValueId> conjuncts;
  for (const Op* op = &graph.def(x);
       op->code == Opcode::Select && ir::constant_of(graph, op->operands[2]) == Number(otherwise); op = &graph.def(x)) {
    add_conjuncts(graph, op->operands[0], conjuncts);
    x = op->operands[1];
  }
  return conjuncts;
}

/// The operand of the maximum that `base` is the finite form of, if it is one.
ValueId ranked_by(const Kernel& graph, ValueId base) {
  const Op& choice = graph.def(base);
  if (choice.code != Opcode::Select ||
      !std::isfinite(to_real(ir::constant_of(graph, choice.operands[1]).value_or(HUGE_VAL))))
    return {};
  const Op& test = graph.def(choice.operands[0]);
  const Op& top = graph.def(choice.operands[2]);
  const bool is_guard = test.code == Opcode::Eq && test.operands[0] == choice.operands[2] &&
                        ir::constant_of(graph, test.operands[1]) == Number(-HUGE_VAL);
  return is_guard && top.code == Opcode::Reduce && top.attributes.combiner == Opcode::Max ? top.operands[0] : ValueId();
}

/// Gives the conjuncts that it has taken off `term`, if any.
std::set<ValueId> mask_once(ir::Builder& b, ValueId& term) {
  const Kernel& graph = b.kernel;
  ValueId weight = term;
  const std::set<ValueId> conjuncts = unmask(graph, weight, 0);
  if (graph.def(weight).code == Opcode::Convert) weight = graph.def(weight).operands[0];
  const Op& power = graph.def(weight);
  if (conjuncts.empty() || (power.code != Opcode::Exp && power.code != Opcode::Exp2)) return {};
  const Op& difference = graph.def(power.operands[0]);
  const ValueId ranked = difference.code == Opcode::Sub ? ranked_by(graph, difference.operands[1]) : ValueId();
  ValueId x = ranked;
  if (!ranked || unmask(graph, x, -HUGE_VAL) != conjuncts || x != difference.operands[0]) return {};
  const ValueId once = b.apply(power.code, {b.apply(Opcode::Sub, {ranked, difference.operands[1]})});
  b.kernel[once].name = graph[weight].name;
  term = b.convert(once, graph.type(term).element);
  return conjuncts;
}

}  // namespace

void add_conjuncts(const Kernel& graph, ValueId condition, std::set<ValueId>& conjuncts) {
  const Op& op = graph.def(condition);
  if (op.code != Opcode::And) conjuncts.insert(condition);
  for (size_t i = 0; op.code == Opcode::And && i < 2; ++i) add_conjuncts(graph, op.operands[i], conjuncts);
}

std::optional<Masked> as_masked(Algebra& b, ValueId x, int depth) {
  constexpr int kMostDepth = 4;
  const Op& op = b.kernel.def(x);
  if (op.code == Opcode::Select && b.is_number(op.operands[2], -HUGE_VAL))
    return Masked{op.operands[0], op.operands[1]};
  if (op.code == Opcode::Select && b.is_number(op.operands[1], -HUGE_VAL))
    return Masked{b.negation(op.operands[0]), op.operands[2]};
  for (int i = 0; depth < kMostDepth && i < (op.code == Opcode::Add ? 2 : op.code == Opcode::Sub ? 1 : 0); ++i) {
    const std::optional<Masked> part = as_masked(b, op.operands[i], depth + 1);
    if (!part) continue;
    std::vector<ValueId> operands = op.operands;
    operands[i] = part->x;
    return Masked{part->condition, b.apply(op.code, std::move(operands))};
  }
  return std::nullopt;
}

bool is_total_of_weights(const Kernel& graph, ValueId x) {
  constexpr size_t kMostSeen = 64;
  std::set<ValueId> seen;
  for (std::vector pending = {x}; !pending.empty();) {
    const ValueId term = pending.back();
    pending.pop_back();
    const Op& op = graph.def(term);
    const bool is_weight = op.code == Opcode::Exp || op.code == Opcode::Exp2;
    if (is_weight || ir::constant_of(graph, term) == Number(0.0) || !seen.insert(term).second) continue;
    const bool sums = (op.code == Opcode::Reduce || op.code == Opcode::Scan) && op.attributes.combiner == Opcode::Add;
    const bool keeps = sums || op.code == Opcode::Add || op.code == Opcode::Mul || op.code == Opcode::Mma ||
                       op.code == Opcode::Select || op.code == Opcode::Convert || op.code == Opcode::Broadcast;
    if (!keeps || !is_float(graph.type(term).element) || seen.size() > kMostSeen) return false;
    std::ranges::copy_if(op.operands, std::back_inserter(pending), [&](ValueId operand) {
      return op.code == Opcode::Convert || is_float(graph.type(operand).element);
    });
  }
  return !seen.empty();
}

ValueId total_of_weights(const Kernel& graph, const Op& quotient) {
  const ValueId total = quotient.operands[1];
  const Op& sum = graph.def(total);
  if (sum.code != Opcode::Reduce || sum.attributes.combiner != Opcode::Add) return {};
  const ValueId weights = sum.operands[0];
  const auto is_weights = [&](ValueId x) {
    return x == weights || (graph.def(x).code == Opcode::Convert && graph.def(x).operands[0] == weights);
  };
  const Op& dividend = graph.def(quotient.operands[0]);
  const bool is_weighted = is_weights(quotient.operands[0]) ||
                           (is_plain_product(graph, dividend) && std::ranges::any_of(dividend.operands, is_weights));
  return is_weighted && (graph.def(weights).code == Opcode::Exp || graph.def(weights).code == Opcode::Exp2) ? total
                                                                                                            : ValueId();
}

void mask_weights_once(Kernel& graph) {
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    Op& op = graph[id];
    const bool sums = op.code == Opcode::Reduce && op.attributes.combiner == Opcode::Add;
    for (int i = 0; i < (op.code == Opcode::Mma ? 2 : sums ? 1 : 0); ++i) {
      const std::set<ValueId> dropped = mask_once(b, op.operands[i]);
      std::set<ValueId> of_terms;
      for (const ValueId mask : ir::term_masks_of(op)) add_conjuncts(graph, mask, of_terms);
      if (!of_terms.empty() && std::ranges::includes(dropped, of_terms)) op.operands.resize(ir::kAllPresentOperand);
    }
    b.keep(id);
  });
  ir::remove_dead_code(graph);
}

}  // namespace tkw::gradient
