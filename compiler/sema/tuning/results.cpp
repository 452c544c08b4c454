#include "compiler/sema/tuning/results.h"

#include <algorithm>
#include <set>

#include "compiler/sema/tuning/folds.h"
#include "compiler/sema/tuning/messages.h"
#include "compiler/sema/tuning/proof.h"
#include "compiler/sema/tuning/shortcuts.h"

namespace tkw::sema {
namespace {

using ir::Op;

class Checker {
 public:
  Checker(Context& context, const ir::Kernel& kernel, const TunedCuts& cuts)
      : kernel_(kernel), cuts_(cuts), marking_(kernel_, cuts), report_(context, kernel, cuts) {
    for (const DimId dim : cuts.dims()) folds_.try_emplace(dim, kernel_, cuts, marking_, dim);
    std::vector<ValueId> used;
    walk(kernel_, kernel_.body, [&](ir::OpId id) {
      const Op& op = kernel_[id];
      if (op.code == Opcode::Load) loaded_.insert(op.attributes.param);
      if (is_write(op)) used.insert(used.end(), op.operands.begin(), op.operands.end());
    });
    find_guards_of_writes(kernel_.body, used);
    is_written_ = marking_.reached_from(used);
  }

  void run() { visit(kernel_.body, {}); }

 private:
  /// What is around an operation.
  struct Surroundings {
    DimSet loops;
    Marks guards;
    std::vector<ValueId> conditions;
  };

  static bool is_write(const Op& op) {
    return op.code == Opcode::Store || op.code == Opcode::Atomic || op.code == Opcode::Ragged;
  }
  static bool is_guard(const Op& op) { return op.code == Opcode::If || op.code == Opcode::While; }

  /// Says whether `block` has a write.
  bool find_guards_of_writes(ir::BlockId block, std::vector<ValueId>& conditions) const {
    bool writes = false;
    for (const ir::OpId id : kernel_[block].ops) {
      const Op& op = kernel_[id];
      bool within = false;
      for (const ir::BlockId region : op.regions) within |= find_guards_of_writes(region, conditions);
      if (within && is_guard(op)) conditions.push_back(condition_of(kernel_, op));
      writes |= within || is_write(op);
    }
    return writes;
  }

  void visit(ir::BlockId block, const Surroundings& around) {
    for (const ir::OpId id : kernel_[block].ops) {
      const Op& op = kernel_[id];
      if (is_write(op)) check_write(op, around);
      if (op.regions.empty()) continue;
      Surroundings inner = around;
      for (const DimId dim : op.attributes.dims) inner.loops.insert(dim);
      if (is_guard(op)) {
        inner.guards |= marking_.of_guard(op);
        inner.conditions.push_back(condition_of(kernel_, op));
      }
      for (const ir::BlockId region : op.regions) visit(region, inner);
      for (const DimId dim : (inner.loops - around.loops) & cuts_.steps) {
        for (const ir::Carried& carried : carried_by(kernel_, id)) check_variable(carried, dim);
      }
    }
  }

  /// Whether what a step leaves is complete after the last one. It is for a fold, and for a function of one.
  /// `accumulates` says that it is combined into what the step before left in the same place.
  bool is_complete(ValueId next, DimId dim, bool accumulates) const {
    const Fold::Kind kind = folds_.at(dim).of(next).kind;
    const Marks& marks = marking_.of(next);
    if (!marks.has(Mark::Past, dim)) return !marking_.unbalanced(marks).contains(dim);
    if (kind == Fold::Kind::Sound || kind == Fold::Kind::Extreme) return true;
    // What depends on nothing but the past can only count the steps.
    const auto has = [&](Mark mark) { return marks.has(mark, dim); };
    const bool sees_tile = std::ranges::any_of(std::array{Mark::Part, Mark::Place, Mark::Size, Mark::Ticket}, has);
    return sees_tile && (kind == Fold::Kind::Unknown || (kind == Fold::Kind::Counted && !accumulates));
  }

  void check_variable(const ir::Carried& carried, DimId dim) {
    const ValueId before = carried.arguments[0];
    const ValueId next = value_of(kernel_, carried.sources.back());
    const Fold& fold = folds_.at(dim).of(next);
    const bool accumulates = fold.base == before;
    if ((accumulates && fold.kind == Fold::Kind::Neutral) || is_complete(next, dim, accumulates)) return;
    // Later steps may use a count, or the last element of the tile before, to find their own place. A sum that lacks
    // some tiles or has the wrong terms is of no such use.
    const bool is_sum = fold.combiner == Opcode::Add && (accumulates || fold.kind == Fold::Kind::Sound);
    const bool is_useless = is_sum && fold.kind != Fold::Kind::Unknown && marking_.of(next).has(Mark::Part, dim);
    if (!is_written_[carried.result.index] && !(is_useless && is_written_[before.index])) return;
    const std::string& name = kernel_[before].name;
    if (marking_.of(next).has(Mark::Past, dim)) return report_.bad_fold(kernel_.def(next).loc, name, fold, dim);
    blame({&next, 1}, dim, {kernel_.def(next).loc, fmt::format("`{}` keeps only what the last step gives it", name)});
  }

  void check_write(const Op& write, const Surroundings& around) {
    std::vector<ValueId> values = write.operands;
    values.insert(values.end(), around.conditions.begin(), around.conditions.end());
    if (write.code == Opcode::Ragged) {
      const DimSet dims = marking_.of(values).marked();
      if (!dims.empty()) blame(values, *dims.begin(), {write.loc, "it decides this extent"});
      return;
    }
    const std::string& tensor = kernel_[write.attributes.param].name;
    for (const DimId dim : cuts_.dims() | DimSet{kNoDim}) {
      if (is_right(write, around, dim)) continue;
      const bool in_loop = around.loops.contains(dim);
      if (dim != kNoDim && !spans(write, dim)) {
        const Folds& folds = folds_.at(dim);
        const bool is_atomic = write.code == Opcode::Atomic;
        const Fold fold = is_atomic ? folds.of_atomic(write, in_loop) : folds.of(write.operands[ir::kDataOperand]);
        if (fold.is_wrong() && (is_atomic || fold.base)) return report_.bad_fold(write.loc, tensor, fold, dim);
      }
      if (blame(values, dim, {write.loc, fmt::format("it is written to `{}` here", tensor)})) return;
      return report_.paired_write(write.loc, dim);
    }
  }

  bool spans(const Op& write, DimId dim) const { return originals(kernel_, span_of(kernel_, write)).contains(dim); }

  bool is_right(const Op& write, const Surroundings& around, DimId dim) const {
    const ValueId data = write.operands[ir::kDataOperand];
    const Marks index = marking_.of(indices_of(write));
    const Marks guard = around.guards | marking_.of(write.operands[ir::kMaskOperand]);
    const auto shows = [&](const Marks& marks) { return marking_.unbalanced(marks).contains(dim); };
    const bool is_stepped = (around.loops & cuts_.steps).contains(dim);
    // A write subscripted with `group` asks for each workgroup's own part.
    const bool is_own = index.has(Mark::Group, dim);
    if (is_own && !is_stepped) return true;
    if (dim == kNoDim || spans(write, dim)) {
      const Marks all = marking_.of(data) | guard | marking_.of_write(write);
      return !shows(is_own ? all : all | index);
    }

    // Every tile aims at the same elements. A guard may pick one of the tiles, or skip those with nothing to add.
    const Marks tested = guard | marking_.of(around.conditions);
    const bool picks = tested.has(Mark::Place, dim) || tested.has(Mark::Past, dim) || tested.has(Mark::Ticket, dim);
    const bool skips = tested.has(Mark::Part, dim);
    if ((!is_own && shows(index)) || (shows(guard) && !picks && !skips)) return false;
    const bool is_partial = marking_.of(data).has(Mark::Part, dim);
    if (write.code == Opcode::Atomic) {
      const Fold fold = folds_.at(dim).of_atomic(write, around.loops.contains(dim));
      // A count that the kernel reads too is there to order the workgroups.
      const bool signals = !write.results.empty() || loaded_.contains(write.attributes.param);
      return !fold.is_wrong() || (!is_partial && (picks || signals)) || (skips && fold.combiner != Opcode::Add);
    }
    if (!is_stepped || (cuts_.shares.contains(dim) && !is_own)) {
      return !(skips && shows(guard)) && (!shows(marking_.of(data)) || (picks && !is_partial));
    }
    const ValueId base = folds_.at(dim).of(data).base;
    const bool accumulates = base && kernel_.def(base).attributes.param == write.attributes.param;
    return is_complete(data, dim, accumulates) || (picks && !is_partial) || (skips && !accumulates);
  }

  /// Reports the operation that brings the cuts of `dim` into `values`, and says whether there is one.
  bool blame(std::span<const ValueId> values, DimId dim, const Diagnostic::Note& note) {
    for (const Mark mark : kHarmfulMarks) {
      if (const ValueId cause = marking_.cause(values, mark, dim)) {
        report_.partial(cause, mark, dim, note);
        return true;
      }
    }
    return false;
  }

  const ir::Kernel& kernel_;
  const TunedCuts& cuts_;
  Marking marking_;
  TuningMessages report_;
  std::map<DimId, Folds> folds_;
  std::set<ir::ParamId> loaded_;
  std::vector<bool> is_written_;  ///< For each value, whether any write depends on it.
};

}  // namespace

void check_tuned_results(Context& context) {
  const TunedCuts cuts(context.kernel);
  if (cuts.cut_by.empty()) return;
  const ir::Kernel kernel = without_shortcuts(context.kernel, cuts);
  Checker(context, kernel, cuts).run();
  DimSet unproved;
  for (const DimId dim : cuts.dims() | DimSet{kNoDim}) {
    if (!is_proved(kernel, cuts, dim)) unproved.insert(dim);
  }
  for (const auto& [symbol, dims] : cuts.cut_by) context.kernel.symbols[symbol].unproved = !(dims & unproved).empty();
}

}  // namespace tkw::sema
