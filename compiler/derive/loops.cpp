#include "compiler/derive/loops.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "compiler/derive/absence.h"
#include "compiler/derive/ordering.h"
#include "compiler/derive/rescale.h"
#include "compiler/derive/scope.h"
#include "compiler/derive/steps.h"
#include "compiler/ir/dead_code.h"
#include "compiler/sema/sweep.h"

namespace tkw::derive {
namespace {

/// A loop that is being filled with the steps of folds.
struct Pass {
  Scope& outer;
  Scope& inner;
  std::vector<ValueId> present;        ///< The conjuncts of its `where`.
  std::map<OpId, Change> changes;      ///< Of the reductions so far.
  std::map<ValueId, ValueId> results;  ///< For `outer`, once the loop has ended.
};

class LoopWriter {
 public:
  LoopWriter(Kernel graph, const Cut& cut, const std::vector<DimId>& order)
      : graph_(std::move(graph)), stepped_(cut.stepped), units_(cut.units()), order_(order) {
    kernel_.values = {};
    kernel_.ops = {};
    kernel_.blocks = {};
    body_.block = kernel_.body = kernel_.blocks.add({});
    for (const OpId id : graph_[graph_.body].ops) {
      if (!over(id).empty()) passes_[pass_of(id)].push_back(id);
    }
  }

  /// Throws a `Tangle`.
  Looped run() {
    while (done_ < ordering_.effects().size()) write_effects();
    ir::remove_dead_code(kernel_);
    if (const std::optional<DimSet> dims = ordering_.misplaced(kernel_, origins_))
      throw Tangle{*dims & stepped_, {graph_.loc, "a tensor may be overwritten before a later loop reads it again"}};
    sema::sweep(kernel_);
    return {std::move(kernel_), std::move(notes_)};
  }

 private:
  using PassKey = std::tuple<int, DimSet, DimSet>;  ///< The rank, the loop, and the loops around it.

  DimSet stepped_in(ValueId value) const { return graph_.type(value).dims & stepped_; }
  DimSet stepped_in(OpId effect) const { return ir::span_of(graph_, graph_[effect]) & stepped_; }
  DimSet over(OpId op) const { return folded_dims(graph_, graph_[op]) & stepped_; }
  ir::Type type_of(ValueId value) const { return {graph_.type(value).element, graph_.type(value).dims - units_}; }
  PassKey pass_of(OpId fold) {
    return {ranks_.of(graph_[fold].result(), over(fold)), over(fold), stepped_in(graph_[fold].result())};
  }

  /// Writes the next effects that have the same loops.
  void write_effects() {
    const std::vector<OpId>& effects = ordering_.effects();
    const DimSet dims = stepped_in(effects[done_]);
    std::vector<ValueId> operands;
    bool overwrites = false;
    size_t end = done_;
    for (; end < effects.size(); ++end) {
      if (stepped_in(effects[end]) != dims || ordering_.awaited_by_passes(effects[end]) > done_) break;
      std::ranges::copy(graph_[effects[end]].operands, std::back_inserter(operands));
      overwrites = overwrites || !ordering_.loads_before(end).empty();
    }
    if (overwrites) write_ready_folds();
    Nest nest(kernel_, body_, levels_of(dims, operands), graph_[effects[done_]].loc);
    for (; done_ < end; ++done_) {
      for (const OpId load : ordering_.loads_before(done_)) value(graph_[load].result(), nest.inner());
      copy(effects[done_], nest.inner());
    }
    nest.end();
  }

  void write_ready_folds() {
    for (const auto& [key, folds] : passes_) {
      for (const OpId fold : folds) {
        if (std::get<2>(key).empty() && is_ready(fold, body_)) value(graph_[fold].result(), body_);
      }
    }
  }

  bool is_ready(OpId fold, const Scope& scope) const {
    return !under_way_.contains(fold) && !scope.find(graph_[fold].result()) &&
           ordering_.awaited_by(graph_[fold].result()) <= done_;
  }

  /// The loops over `dims` in which to compute `values`: just one, unless a fold or a scan on the way needs some of
  /// those dimensions to stand still.
  std::vector<std::vector<DimId>> levels_of(DimSet dims, const std::vector<ValueId>& values) const {
    std::set<DimSet> outer = {dims};
    for (const OpId id : slice_along(graph_, values, dims)) {
      const DimSet crossed = crossed_dims(graph_, graph_[id]) & stepped_;
      if (!crossed.empty()) outer.insert((stepped_in(graph_[id].result()) - crossed) & dims);
    }
    std::vector<std::vector<DimId>> levels;
    DimSet open;
    for (const DimSet level : outer) {
      if (open.contains(level)) continue;
      const auto is_new = [&](DimId dim) { return (level - open).contains(dim); };
      std::copy_if(order_.rbegin(), order_.rend(), std::back_inserter(levels.emplace_back()), is_new);
      open |= level;
    }
    return levels;
  }

  /// What stands for a value of the graph, which is computed now unless `user` can see it already.
  ValueId value(ValueId wanted, Scope& user) {
    if (const ValueId known = user.find(wanted)) return known;
    Scope& home = user.home_of(stepped_in(wanted));
    const OpId id = graph_[wanted].def;
    if (!over(id).empty()) {
      write_pass(id, home);
    } else if (graph_[id].code == Opcode::Scan && stepped_.contains(graph_[id].attributes.dims[0])) {
      write_scan(graph_[id], home);
    } else {
      copy(id, home);
    }
    return home.values.at(wanted);
  }

  std::vector<ValueId> values(std::span<const ValueId> wanted, Scope& user) {
    std::vector<ValueId> found;
    for (const ValueId each : wanted) found.push_back(value(each, user));
    return found;
  }

  ValueId named(ValueId value, ValueId like) {
    if (kernel_[value].name.empty() && kernel_.def(value).code != Opcode::Constant)
      kernel_[value].name = graph_[like].name;
    return value;
  }

  void copy(OpId id, Scope& scope) {
    const Op& op = graph_[id];
    std::vector<ValueId> operands = values(op.operands, scope);
    ir::Builder b = builder_in(kernel_, scope, op.loc);
    if (op.code == Opcode::Broadcast) {
      scope.values[op.result()] = b.broadcast(operands[0], type_of(op.result()).dims);
      return;
    }
    std::vector<ir::Type> types;
    for (const ValueId result : op.results) types.push_back(type_of(result));
    const OpId made = b.add(op.code, std::move(operands), types, op.attributes);
    origins_[made] = id;
    for (size_t i = 0; i < types.size(); ++i)
      scope.values[op.results[i]] = named(kernel_[made].results[i], op.results[i]);
  }

  ValueId identity(Opcode combiner, ir::Type type, const Scope& scope, SourceLoc loc) {
    ir::Builder b = builder_in(kernel_, scope, loc);
    return b.broadcast(b.constant(type.element, ir::identity_of(combiner, type.element)), type.dims);
  }

  void write_scan(const Op& op, Scope& loop) {
    const DimSet along = {op.attributes.dims[0]};
    if (loop.open - loop.parent->open != along)
      throw Tangle{stepped_in(op.result()), {op.loc, "the loop of a scan must be the innermost"}};
    const Opcode combiner = op.attributes.combiner;
    const ir::Type type = type_of(op.result());
    const ValueId x = value(op.operands[0], loop);
    const State state =
        carry(kernel_, loop, *loop.parent, identity(combiner, {type.element, type.dims - along}, *loop.parent, op.loc));
    ir::Builder b = builder_in(kernel_, loop, op.loc);
    const ValueId within = b.value(Opcode::Scan, {x}, type, op.attributes);
    loop.values[op.result()] = named(b.apply(combiner, {state.before, within}), op.result());
    loop.yields[state.slot] = reduction_step(b, combiner, state.before, x, {});
  }

  /// Writes the loop of `fold`, with all that are ready to share it.
  void write_pass(OpId fold, Scope& home) {
    const DimSet dims = over(fold);
    const SourceLoc loc = graph_[fold].loc;
    if (!(home.open & dims).empty())
      throw Tangle{home.open, {loc, "this fold would run again at each step of a loop over what it folds"}};
    std::vector<OpId> folds;
    std::vector<ValueId> operands;
    for (const OpId each : passes_.at(pass_of(fold))) {
      if (each != fold && !is_ready(each, home)) continue;
      folds.push_back(each);
      std::ranges::copy(graph_[each].operands, std::back_inserter(operands));
    }
    std::vector<OpId> begun;
    std::ranges::copy_if(folds, std::back_inserter(begun), [&](OpId each) { return under_way_.insert(each).second; });
    Nest nest(kernel_, home, levels_of(dims, operands), loc);
    Pass pass{home, nest.inner()};
    if (nest.depth() == 1) write_where(pass, folds, dims);
    for (const OpId each : folds) write_step(pass, each);
    nest.end();
    for (const OpId each : begun) under_way_.erase(each);
    for (const auto& [source, result] : pass.results) home.values[source] = named(result, source);
  }

  /// The steps then see only what is present, as those of a `for … where` do.
  void write_where(Pass& pass, std::span<const OpId> folds, DimSet dims) {
    std::vector<Absence> absences = absences_in(graph_, folds, dims, ranks_);
    std::erase_if(absences, [&](Absence each) { return (type_of(each.condition).dims & dims).empty(); });
    std::map<ValueId, ValueId> settled;
    for (const auto [condition, truth] : absences) {
      const ValueId tested = value(condition, pass.inner);
      ir::Builder b = builder_in(kernel_, pass.inner, graph_.def(condition).loc);
      b.add(Opcode::Where, {pass.present.emplace_back(truth ? b.apply(Opcode::Not, {tested}) : tested)});
      settled[condition] = b.broadcast(b.boolean(!truth), kernel_.type(tested).dims);
      notes_.push_back({b.loc, "steps in which this condition leaves nothing to fold are skipped"});
    }
    for (const auto& [condition, constant] : settled) pass.inner.values[condition] = constant;
  }

  State carry_in(Pass& pass, ValueId initial) { return carry(kernel_, pass.inner, pass.outer, initial); }

  void write_step(Pass& pass, OpId fold) {
    const Op& op = graph_[fold];
    const ir::Type type = type_of(op.result());
    ir::Builder b = builder_in(kernel_, pass.inner, op.loc);
    if (op.code == Opcode::ArgReduce) {
      const ValueId x = value(op.operands[0], pass.inner);
      ir::Builder before = builder_in(kernel_, pass.outer, op.loc);
      const State position = carry_in(pass, before.broadcast(before.i64(-1), type.dims));
      const State best =
          carry_in(pass, identity(op.attributes.combiner, {kernel_.type(x).element, type.dims}, pass.outer, op.loc));
      const Ranking next = ranking_step(b, op.attributes, {best.before, position.before}, x);
      pass.inner.yields[best.slot] = next.best;
      pass.inner.yields[position.slot] = next.position;
      pass.results[op.result()] = position.result;
      return;
    }
    const bool multiplies = op.code == Opcode::Mma;
    const State state = carry_in(pass, multiplies ? value(op.operands[ir::kAccumulatorOperand], pass.outer)
                                                  : identity(op.attributes.combiner, type, pass.outer, op.loc));
    const Rescaling* rescaling = running_rescaling(pass, fold);
    std::vector<ValueId> operands = values(op.operands, pass.inner);
    const ValueId start = rescaling != nullptr ? repaired(pass, op, *rescaling, state.before) : state.before;
    if (multiplies) operands[ir::kAccumulatorOperand] = start;
    const ValueId next = multiplies ? product_step(b, std::move(operands), pass.present)
                                    : reduction_step(b, op.attributes.combiner, start, operands[0], pass.present);
    pass.inner.yields[state.slot] = named(next, op.result());
    pass.changes[fold] = {named(state.before, op.result()), next};
    pass.results[op.result()] = state.result;
  }

  /// That of `fold`, if its maximum runs in this pass. The terms then find the running base.
  const Rescaling* running_rescaling(Pass& pass, OpId fold) {
    const auto found = rescalings_.find(fold);
    if (found == rescalings_.end() || !pass.changes.contains(found->second.top)) return nullptr;
    const Rescaling& rescaling = found->second;
    ir::Builder b = builder_in(kernel_, pass.inner, graph_[fold].loc);
    ValueId& base = pass.inner.values[rescaling.base];
    if (!base) base = base_of(b, pass.changes.at(rescaling.top).after);
    notes_.push_back({b.loc, "this sum shares the pass of its maximum, and is repaired as that grows"});
    return &rescaling;
  }

  ValueId repaired(Pass& pass, const Op& fold, const Rescaling& rescaling, ValueId sum) {
    ir::Builder b = builder_in(kernel_, pass.inner, fold.loc);
    const Change top = pass.changes.at(rescaling.top);
    const ValueId base = pass.inner.values.at(rescaling.base);
    if (rescaling.power != Opcode::Sub) return rescaled(b, sum, rescaling.power, top, base, bool(rescaling.mask));
    const ValueId ones = value(graph_.def(rescaling.count).operands[0], pass.inner);
    const State count = carry_in(pass, identity(Opcode::Add, type_of(rescaling.count), pass.outer, fold.loc));
    pass.inner.yields[count.slot] = reduction_step(b, Opcode::Add, count.before, ones, pass.present);
    pass.results[rescaling.count] = count.result;
    return shifted(b, sum, count.before, top, base);
  }

  Kernel graph_;
  DimSet stepped_;
  DimSet units_;
  const std::vector<DimId>& order_;
  Kernel kernel_ = graph_;
  Ranks ranks_{graph_, stepped_};
  std::map<OpId, Rescaling> rescalings_ = rescale_sums(graph_, stepped_, ranks_);
  Ordering ordering_{graph_, stepped_};
  std::map<PassKey, std::vector<OpId>> passes_;

  Scope body_;
  size_t done_ = 0;  ///< Effects.
  /// The folds of unfinished passes. Two passes may each need part of the other, which then gets a loop of its own.
  std::set<OpId> under_way_;
  std::map<OpId, OpId> origins_;
  std::vector<Note> notes_;
};

}  // namespace

std::variant<Looped, Tangle> write_loops(Kernel graph, const Cut& cut, const std::vector<DimId>& order) {
  try {
    return LoopWriter(std::move(graph), cut, order).run();
  } catch (const Tangle& tangle) {
    return tangle;
  }
}

}  // namespace tkw::derive
