#include "compiler/derive/pass.h"

#include <utility>

#include "compiler/derive/loops.h"
#include "compiler/derive/steps.h"
#include "compiler/ir/function.h"

namespace tkw::derive {
namespace {

ValueId identity(Kernel& kernel, Opcode combiner, ir::Type type, const Scope& scope, SourceLoc loc) {
  ir::Builder b = builder_in(kernel, scope, loc);
  return b.broadcast(b.constant(type.element, ir::identity_of(combiner, type.element)), type.dims);
}

/// Makes a loop run in the direction of `op`, whose result depends on that.
void follow_direction(Kernel& kernel, Scope& loop, const Op& op) {
  bool& reversed = kernel[loop.loop].attributes.reversed;
  if (std::exchange(loop.has_direction, true) && reversed != op.attributes.reversed)
    throw Tangle{{op.attributes.dims[0]}, {op.loc, "one pass would have to run both ways along it"}};
  reversed = op.attributes.reversed;
}

/// The results of a step of a `ReduceWith` or a `ScanWith`, which starts from the total of the earlier steps. Those of
/// the first are for after the loop.
std::vector<ValueId> write_step_with_function(const Translation& to, Scope& outer, Scope& loop, const Op& op) {
  Kernel& kernel = to.kernel;
  const DimSet along = {op.attributes.dims[0]};
  const DimSet span = to.type_of(op.result()).dims | along;
  const ValueId mask = to.value(op.operands[0], loop);
  std::vector<ValueId> parts;
  for (const ValueId part : ir::parts_of(op)) parts.push_back(to.value(part, loop));
  std::vector<State> states;
  std::vector<ValueId> starts;
  for (const ValueId start : ir::starts_of(op)) {
    const ValueId first = builder_in(kernel, outer, op.loc).broadcast(to.value(start, outer), span - along);
    starts.push_back(states.emplace_back(carry(kernel, loop, outer, first)).before);
  }
  ir::Builder b = builder_in(kernel, loop, op.loc);
  const auto step = [&](Opcode code) { return ir::combine_with(b, code, mask, parts, starts, span, op.attributes); };
  const std::vector<ValueId> scanned = op.code == Opcode::ScanWith ? step(op.code) : std::vector<ValueId>();
  std::vector<ValueId> totals = step(Opcode::ReduceWith);
  for (size_t i = 0; i < totals.size(); ++i) loop.yields[states[i].slot] = std::exchange(totals[i], states[i].result);
  return scanned.empty() ? totals : scanned;
}

class Pass {
 public:
  Pass(Translation& translation, Scope& outer, Scope& inner) : to_(translation), outer_(outer), inner_(inner) {}

  /// The steps then see only what is present, as those of a `for … where` do.
  void write_where(std::span<const Absence> absences) {
    std::map<ValueId, ValueId> settled;
    for (const auto [condition, truth] : absences) {
      if ((to_.type_of(condition).dims & (inner_.open - outer_.open)).empty()) continue;
      const ValueId tested = to_.value(condition, inner_);
      ir::Builder b = builder_in(kernel_, inner_, graph_.def(condition).loc);
      b.add(Opcode::Where, {present_.emplace_back(truth ? b.apply(Opcode::Not, {tested}) : tested)});
      settled[condition] = b.broadcast(b.boolean(!truth), kernel_.type(tested).dims);
      to_.notes.push_back({b.loc, "steps in which this condition leaves nothing to fold are skipped"});
    }
    for (const auto& [condition, constant] : settled) inner_.values[condition] = constant;
  }

  void write_step(OpId fold) {
    const Op& op = graph_[fold];
    const ir::Type type = to_.type_of(op.result());
    ir::Builder b = builder_in(kernel_, inner_, op.loc);
    if (op.code == Opcode::TopK) return write_top_step(op);
    if (op.code == Opcode::ReduceWith || op.code == Opcode::ArgReduce) follow_direction(kernel_, inner_, op);
    if (op.code == Opcode::ReduceWith) {
      const std::vector<ValueId> totals = write_step_with_function(to_, outer_, inner_, op);
      for (size_t i = 0; i < totals.size(); ++i) results[op.results[i]] = totals[i];
      return;
    }
    if (op.code == Opcode::ArgReduce) {
      const ValueId x = to_.value(op.operands[0], inner_);
      ir::Builder before = builder_in(kernel_, outer_, op.loc);
      const State position = carry_in(before.broadcast(before.i64(-1), type.dims));
      const State best =
          carry_in(identity(kernel_, op.attributes.combiner, {kernel_.type(x).element, type.dims}, outer_, op.loc));
      const Ranking next = ranking_step(b, op.attributes, {best.before, position.before}, x);
      inner_.yields[best.slot] = next.best;
      inner_.yields[position.slot] = next.position;
      results[op.result()] = position.result;
      return;
    }
    const bool multiplies = op.code == Opcode::Mma;
    if (const auto found = to_.rescalings.find(fold);
        found != to_.rescalings.end() && slots_.contains(found->second.joins))
      return write_joined_step(fold, found->second.joins);
    const State state = carry_in(multiplies ? to_.value(op.operands[ir::kAccumulatorOperand], outer_)
                                            : identity(kernel_, op.attributes.combiner, type, outer_, op.loc));
    const Rescaling* rescaling = running_rescaling(fold);
    std::vector<ValueId> operands = op.operands;
    for (ValueId& operand : operands) operand = to_.value(operand, inner_);
    const ValueId start = rescaling != nullptr ? repaired(op, *rescaling, state.before) : state.before;
    if (multiplies) operands[ir::kAccumulatorOperand] = start;
    const ValueId next = multiplies ? product_step(b, std::move(operands), present_)
                                    : reduction_step(b, op.attributes.combiner, start, operands[0], present_);
    inner_.yields[state.slot] = to_.named(next, op.result());
    if (rescaling != nullptr) slots_[fold] = state.slot;
    changes_[fold] = {to_.named(state.before, op.result()), next};
    results[op.result()] = state.result;
  }

  /// A sum within one step, which leaves out what is absent.
  void write_whole(const Op& fold) {
    std::vector<ValueId> operands = fold.operands;
    for (ValueId& operand : operands) operand = to_.value(operand, inner_);
    std::vector<ValueId> of_terms;
    std::vector<ValueId> of_results;
    const ir::Type type = to_.type_of(fold.result());
    for (const ValueId condition : present_)
      (type.dims.contains(kernel_.type(condition).dims) ? of_results : of_terms).push_back(condition);
    ir::Builder b = builder_in(kernel_, inner_, fold.loc);
    const ValueId sum = fold.code == Opcode::Mma
                            ? product_step(b, std::move(operands), of_terms)
                            : reduction_step(b, Opcode::Add, identity(kernel_, Opcode::Add, type, inner_, fold.loc),
                                             operands[0], of_terms);
    inner_.values[fold.result()] = where_present(b, of_results, sum, int64_t{0});
  }

  std::map<ValueId, ValueId> results;

 private:
  State carry_in(ValueId initial) { return carry(kernel_, inner_, outer_, initial); }

  /// Adds a product to the state of an earlier one, which has been repaired already. Its own result is then zero.
  void write_joined_step(OpId fold, OpId earlier) {
    const Op& op = graph_[fold];
    const size_t slot = slots_[fold] = slots_.at(earlier);
    std::vector<ValueId> operands = {to_.value(op.operands[0], inner_), to_.value(op.operands[1], inner_),
                                     inner_.yields[slot]};
    ir::Builder b = builder_in(kernel_, inner_, op.loc);
    inner_.yields[slot] = product_step(b, std::move(operands), present_);
    results[op.result()] = identity(kernel_, Opcode::Add, to_.type_of(op.result()), outer_, op.loc);
  }

  /// Each step goes on from the results of the one before.
  void write_top_step(const Op& op) {
    std::vector<ValueId> operands = {to_.value(op.operands[0], inner_),
                                     to_.value(op.operands[ir::kMaskOperand], inner_)};
    std::vector<ir::Type> types;
    std::vector<State> states;
    for (size_t i = 0; i < op.results.size(); ++i) {
      const ValueId first = to_.value(op.operands[ir::kEarlierOperand + i], outer_);
      const DimSet dims = types.emplace_back(to_.type_of(op.results[i])).dims;
      operands.push_back(
          states.emplace_back(carry_in(builder_in(kernel_, outer_, op.loc).broadcast(first, dims))).before);
    }
    const OpId step = builder_in(kernel_, inner_, op.loc).add(op.code, std::move(operands), types, op.attributes);
    for (size_t i = 0; i < states.size(); ++i) {
      inner_.yields[states[i].slot] = to_.named(kernel_[step].results[i], op.results[i]);
      results[op.results[i]] = states[i].result;
    }
  }

  /// That of `fold`, if its maximum runs in this pass. The terms then find the running base.
  const Rescaling* running_rescaling(OpId fold) {
    const auto found = to_.rescalings.find(fold);
    if (found == to_.rescalings.end() || !changes_.contains(found->second.top)) return nullptr;
    const Rescaling& rescaling = found->second;
    ir::Builder b = builder_in(kernel_, inner_, graph_[fold].loc);
    ValueId& base = inner_.values[rescaling.base];
    if (!base) base = base_of(b, changes_.at(rescaling.top).after);
    to_.notes.push_back({b.loc, "this sum shares the pass of its maximum, and is repaired as that grows"});
    return &rescaling;
  }

  ValueId repaired(const Op& fold, const Rescaling& rescaling, ValueId sum) {
    ir::Builder b = builder_in(kernel_, inner_, fold.loc);
    const Change top = changes_.at(rescaling.top);
    const ValueId base = inner_.values.at(rescaling.base);
    if (rescaling.power != Opcode::Sub) {
      const ValueId factor = rescaling.factor ? to_.value(rescaling.factor, inner_) : ValueId();
      return rescaled(b, sum, rescaling.power, factor, top, base, bool(rescaling.mask));
    }
    const ValueId ones = to_.value(graph_.def(rescaling.count).operands[0], inner_);
    const State count = carry_in(identity(kernel_, Opcode::Add, to_.type_of(rescaling.count), outer_, fold.loc));
    inner_.yields[count.slot] = reduction_step(b, Opcode::Add, count.before, ones, present_);
    results[rescaling.count] = count.result;
    return shifted(b, sum, count.before, top, base);
  }

  Translation& to_;
  const Kernel& graph_ = to_.graph;
  Kernel& kernel_ = to_.kernel;
  Scope& outer_;
  Scope& inner_;
  std::vector<ValueId> present_;    ///< The conjuncts of its `where`.
  std::map<OpId, size_t> slots_;    ///< Of the rescaled folds so far, among the yields.
  std::map<OpId, Change> changes_;  ///< Of the folds so far.
};

}  // namespace

ValueId Translation::named(ValueId made, ValueId like) const {
  if (kernel[made].name.empty() && kernel.def(made).code != Opcode::Constant) kernel[made].name = graph[like].name;
  return made;
}

std::map<ValueId, ValueId> write_steps(Translation& translation, Scope& outer, Scope& inner,
                                       std::span<const OpId> folds, std::span<const Absence> absences) {
  Pass pass(translation, outer, inner);
  pass.write_where(absences);
  for (const OpId fold : folds) {
    const Op& op = translation.graph[fold];
    (folded_dims(translation.graph, op) & inner.open).empty() ? pass.write_whole(op) : pass.write_step(fold);
  }
  return std::move(pass.results);
}

std::vector<ValueId> write_scan(const Translation& translation, Scope& loop, const Op& scan) {
  Kernel& kernel = translation.kernel;
  follow_direction(kernel, loop, scan);
  if (scan.code == Opcode::ScanWith) return write_step_with_function(translation, *loop.parent, loop, scan);
  const Opcode combiner = scan.attributes.combiner;
  const ir::Type type = translation.type_of(scan.result());
  const ir::Type total{type.element, type.dims - DimSet{scan.attributes.dims[0]}};
  const ValueId x = translation.value(scan.operands[0], loop);
  const State state = carry(kernel, loop, *loop.parent, identity(kernel, combiner, total, *loop.parent, scan.loc));
  ir::Builder b = builder_in(kernel, loop, scan.loc);
  loop.yields[state.slot] = reduction_step(b, combiner, state.before, x, {});
  return {b.apply(combiner, {state.before, b.value(Opcode::Scan, {x}, type, scan.attributes)})};
}

}  // namespace tkw::derive
