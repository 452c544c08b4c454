#include "compiler/derive/implied_where.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/derive/absence.h"
#include "compiler/derive/steps.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/sema/sweep.h"
#include "compiler/sema/tuning/proof.h"

namespace tkw::derive {
namespace {

/// The folds of a loop over one dimension, and what makes all their terms absent.
struct Finding {
  std::vector<OpId> folds;
  std::vector<Absence> absences;
};

/// None unless they are all that a step does across its tile, and it has no effect.
std::vector<OpId> folds_in(const Kernel& kernel, const Op& loop) {
  const DimId dim = loop.attributes.dims[0];
  std::vector<OpId> folds;
  for (const OpId id : kernel[loop.regions[0]].ops) {
    const Op& op = kernel[id];
    if (op.code == Opcode::Yield) continue;
    const bool folds_step = folded_dims(kernel, op).contains(dim);
    const bool mixes = ir::is_across_tile(op.code) && std::ranges::count(op.attributes.dims, dim) > 0;
    if (ir::has_effect(op) || !op.regions.empty() || (mixes && !folds_step)) return {};
    if (folds_step) folds.push_back(id);
  }
  return folds;
}

/// Whether `value` is made of nothing but `before` and some of `folds`, all by `combiner`.
bool only_combines(const Kernel& kernel, ValueId value, ValueId before, Opcode combiner, std::span<const OpId> folds) {
  std::vector pending = {value};
  for (std::set<ValueId> seen = {before}; !pending.empty();) {
    const ValueId each = pending.back();
    pending.pop_back();
    if (!seen.insert(each).second) continue;
    const Op& op = kernel.def(each);
    if (op.code == combiner) {
      pending.insert(pending.end(), op.operands.begin(), op.operands.end());
    } else if (op.code != Opcode::Reduce || op.attributes.combiner != combiner ||
               std::ranges::count(folds, kernel[each].def) == 0) {
      return false;
    }
  }
  return true;
}

/// Whether the terms of a reduction are a choice, and no other choice goes into them.
bool chooses_last(const Kernel& kernel, const Op& fold) {
  const Op& choice = kernel.def(fold.operands[0]);
  if (fold.code != Opcode::Reduce || choice.code != Opcode::Select) return false;
  const std::vector<OpId> before =
      slice_along(kernel, {choice.operands[1], choice.operands[2]}, folded_dims(kernel, fold));
  return std::ranges::none_of(before, [&](OpId id) { return kernel[id].code == Opcode::Select; });
}

/// Whether a step of no terms leaves each `var` as it was. Until there is a term, each step multiplies a rescaled sum
/// by zero, so that must start there.
bool is_idle_without_terms(const Kernel& kernel, OpId loop, const sema::Invariance& proof,
                           std::span<const OpId> folds) {
  const ir::Block& body = kernel[kernel[loop].regions[0]];
  const std::vector<ValueId>& results = kernel[loop].results;
  if (!std::ranges::all_of(results, [&](ValueId each) { return proof.merges.contains(each); })) return false;
  const bool rescales =
      std::ranges::any_of(results, [&](ValueId each) { return !proof.merges.at(each).shift.empty(); });
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [combiner, shift] = proof.merges.at(results[i]);
    // The proof lets a step scale its terms, and lets an extreme take in one value again and again.
    const bool is_idle =
        shift.empty() ? only_combines(kernel, kernel[body.ops.back()].operands[i], body.arguments[i], combiner, folds)
                      : ir::constant_of(kernel, kernel[loop].operands[i]) == Number(0.0);
    if (!is_idle) return false;
  }
  // Elsewhere a term that is set to zero must still meet the NaNs beside it, so its choice has to come last.
  return rescales || std::ranges::all_of(folds, [&](OpId id) { return chooses_last(kernel, kernel[id]); });
}

Finding examine(const Kernel& kernel, OpId id) {
  const Op& loop = kernel[id];
  if (loop.results.empty() || loop.attributes.dims.size() != 1) return {};
  const DimSet over = {loop.attributes.dims[0]};
  const ir::Block& body = kernel[loop.regions[0]];
  Finding found{folds_in(kernel, loop)};
  if (found.folds.empty()) return {};

  Ranks ranks(kernel, over);
  std::set<ValueId> carried(body.arguments.begin(), body.arguments.end());  // These need a `var`.
  for (const OpId step : body.ops) {
    const Op& op = kernel[step];
    if (std::ranges::any_of(op.operands, [&](ValueId operand) { return carried.contains(operand); }))
      carried.insert(op.results.begin(), op.results.end());
    const bool is_shift = op.code == Opcode::Sub && carried.contains(op.operands[1]) &&
                          op.operands[1] != body.arguments[0] && (kernel.type(op.operands[1]).dims & over).empty();
    if (is_shift) ranks.add_base(op.operands[1], body.arguments[0]);
  }
  found.absences = absences_in(kernel, found.folds, over, ranks);
  std::erase_if(found.absences, [&](Absence absence) { return carried.contains(absence.condition); });
  return found;
}

/// The step is written again after its `Where`s, with the conditions settled and the folds masked.
void write_where(Kernel& kernel, OpId loop, const Finding& found) {
  const ir::BlockId body = kernel[loop].regions[0];
  const std::vector<OpId> step = std::exchange(kernel[body].ops, {});
  const std::set<OpId> inside(step.begin(), step.end());
  ir::Builder b(kernel, body);
  ir::Cloner conditions(b);
  ir::Cloner rest(b);
  std::vector<ValueId> present;
  for (const auto [condition, truth] : found.absences) {
    b.loc = kernel.def(condition).loc;
    const ValueId tested = conditions.clone_slice(condition, [&](ValueId x) { return inside.contains(kernel[x].def); });
    b.add(Opcode::Where, {present.emplace_back(truth ? b.apply(Opcode::Not, {tested}) : tested)});
    rest.map[condition] = b.broadcast(b.boolean(!truth), kernel.type(tested).dims);
  }
  for (const OpId id : step) {
    const Op op = kernel[id];
    b.loc = op.loc;
    if (!op.results.empty() && rest.map.contains(op.result())) continue;
    if (std::ranges::count(found.folds, id) == 0) {
      rest.clone(id);
      continue;
    }
    std::vector<ValueId> operands = op.operands;
    for (ValueId& operand : operands) operand = rest(operand);
    const ir::Type type = kernel.type(op.result());
    const auto reduced = [&] {
      const Number identity = ir::identity_of(op.attributes.combiner, type.element);
      return b.value(op.code, {where_present(b, present, operands[0], identity)}, type, op.attributes);
    };
    const ValueId made = op.code == Opcode::Mma ? product_step(b, operands, present) : reduced();
    kernel[made].name = kernel[op.result()].name;
    rest.map[op.result()] = made;
  }
}

}  // namespace

std::optional<Kernel> with_implied_wheres(const Kernel& kernel) {
  // A schedule is for the loops as they are written.
  if (!kernel.progress.after.empty() || !kernel.schedule.empty()) return std::nullopt;
  std::map<DimId, sema::Invariance> proofs;
  std::optional<Kernel> result;
  ir::walk(kernel, kernel.body, [&](OpId id) {
    const Finding found = kernel[id].code == Opcode::For ? examine(kernel, id) : Finding();
    if (found.absences.empty()) return;
    const DimId dim = kernel[id].attributes.dims[0];
    if (!proofs.contains(dim)) proofs[dim] = sema::invariance_along(kernel, dim);
    if (!is_idle_without_terms(kernel, id, proofs.at(dim), found.folds)) return;
    write_where(result ? *result : result.emplace(kernel), id, found);
  });
  if (!result) return result;
  ir::remove_dead_code(*result);
  sema::sweep(*result);
  return result;
}

}  // namespace tkw::derive
