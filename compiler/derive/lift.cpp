#include "compiler/derive/lift.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/derive/disjoint_steps.h"
#include "compiler/derive/folds.h"
#include "compiler/derive/padding.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/branches.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/symbols.h"
#include "compiler/sema/sweep.h"
#include "compiler/sema/tuning/proof.h"

namespace tkw::derive {
namespace {

using Proofs = std::map<DimId, sema::Invariance>;

/// As `has_own_tile_each_step`, where a gradient has put a dimension of its own in place of each share of an axis.
bool has_own_positions(const Kernel& kernel, const ir::Structure& structure, OpId write) {
  if (kernel[kernel[write].attributes.param].subscripted) return false;
  DimSet along;
  for (const ValueId index : indices_of(kernel[write])) {
    const Op& op = kernel.def(index);
    const Op& position = op.code == Opcode::Add ? kernel.def(op.operands[1]) : op;
    if (position.code == Opcode::Position) along.insert(position.attributes.dims[0]);
  }
  for (OpId loop = structure.loop_of(write); loop; loop = structure.loop_of(loop)) {
    if (!std::ranges::all_of(kernel[loop].attributes.dims, [&](DimId dim) { return along.contains(dim); }))
      return false;
  }
  return true;
}

/// The steps of a loop become positions of one tile, so nothing may depend on the order in which they write.
bool writes_apart(const Kernel& kernel, const ir::Structure& structure, OpId loop, bool is_for_gradient) {
  bool is_apart = true;
  ir::walk(kernel, loop, [&](OpId id) {
    if (!ir::writes_global(kernel[id].code) || ir::has_own_tile_each_step(kernel, structure, id) ||
        has_own_positions(kernel, structure, id))
      return;
    const auto meets = [&](const Op& other) {
      return &other != &kernel[id] && is_access(other.code) &&
             ir::may_alias(kernel, other.attributes.param, kernel[id].attributes.param);
    };
    const bool commutes =
        kernel[id].code == Opcode::Atomic || (is_for_gradient && has_disjoint_steps(kernel, structure, id));
    is_apart = is_apart && commutes && !ir::holds_any(kernel, loop, meets);
  });
  return is_apart;
}

/// Along a unit dimension, each `var` becomes a reduction.
bool has_plain_folds(const Op& loop, const sema::Invariance& proof) {
  return std::ranges::all_of(loop.results, [&](ValueId result) {
    return proof.merges.contains(result) && proof.merges.at(result).shift.empty();
  });
}

std::optional<Note> obstacle_to_lifting(const Kernel& kernel, const Proofs& proofs, bool is_for_gradient) {
  for (const auto& [dim, proof] : proofs) {
    const bool has_no_tiles = is_unit(kernel, dim) && !kernel[dim].stepped;
    if (!proof.of_effects && !(has_no_tiles && ir::any_op(kernel, ir::is_ordering)))
      return Note{kernel[dim].loc,
                  fmt::format("its results may depend on {} `{}`",
                              is_unit(kernel, dim) ? "the earlier steps along" : "the size of the tiles along",
                              kernel[dim].name)};
  }
  const ir::Structure structure(kernel);
  for (const OpId id : structure.ops()) {
    const Op& op = kernel[id];
    if (op.code == Opcode::Symbol && kernel.symbols[op.attributes.symbol].domain.size() > 1)
      return Note{op.loc, "it computes with a `tune` symbol"};
    for (const DimId dim : op.attributes.dims) {
      if (op.code == Opcode::For && (!writes_apart(kernel, structure, id, is_for_gradient) ||
                                     (is_unit(kernel, dim) && !has_plain_folds(op, proofs.at(dim)))))
        return Note{op.loc, fmt::format("a step along `{}` may depend on the earlier ones", kernel[dim].name)};
    }
  }
  return std::nullopt;
}

class Lifter {
 public:
  Lifter(Kernel& kernel, const Proofs& proofs) : kernel_(kernel), proofs_(proofs), b_(kernel) {
    for (const DimId dim : kernel.dims.ids()) {
      if (is_unit(kernel, dim)) units_.insert(dim);
      const bool may_not_run = !kernel[dim].stepped || (kernel[dim].ragged && !kernel[dim].split_into);
      if (kernel[dim].split && may_not_run) around_.insert(dim);
    }
  }

  void run() {
    b_.run([&](OpId id) {
      const Op& op = kernel_[id];
      if (op.code == Opcode::For) return take_one_step(id);
      if (op.code == Opcode::Where) return;
      if (op.code == Opcode::Symbol)
        return b_.replace(op.result(), b_.i64(kernel_.symbols[op.attributes.symbol].domain[0]));
      if (const ValueId same = without_empty_state(op)) return b_.replace(op.result(), same);
      if (op.code == Opcode::Ragged) return padding_.open(op);
      if (op.code == Opcode::Extent && padding_.pads(op.attributes.dims[0]))
        return b_.replace(op.result(), padding_.extent(op.attributes.dims[0]));
      if (ir::has_effect(op)) repeat_as_before(id);
      padding_.mask_operands(kernel_[id]);
      if (!ir::has_effect(op)) add_unit_dims(id);
      if (ir::is_ordering(op)) kernel_[op.result()].type.dims = span_of(kernel_, op);
      b_.keep(id);
      for (size_t i = 0; i < op.results.size(); ++i) {
        if (const ValueId x = padding_.masked_result(op, i); x != op.results[i]) b_.replace(op.results[i], x);
      }
    });
  }

 private:
  ValueId has_positions(DimSet dims) {
    ValueId all = b_.boolean(true);
    for (const DimId dim : dims)
      all = b_.apply(Opcode::And, {all, b_.apply(Opcode::Lt, {b_.i64(0), padding_.extent(dim)})});
    return all;
  }

  bool is_identity(ValueId value, Opcode combiner) const {
    return ir::constant_of(kernel_, value) == ir::identity_of(combiner, kernel_.type(value).element);
  }

  void take_one_step(OpId id) {
    const std::vector<ir::Carried> all = carried_by(kernel_, id);
    DimSet dims;
    for (const DimId dim : kernel_[id].attributes.dims) dims.insert(dim);
    const DimSet units = dims & units_;
    const std::map<ValueId, sema::Merge>& merges = proofs_.at(*(units.empty() ? dims : units).begin()).merges;
    const std::vector<ValueId> starts = kernel_[id].operands;
    std::vector<ValueId> firsts;  // What the one step starts from.
    for (size_t i = 0; i < all.size(); ++i) {
      const auto merge = merges.find(all[i].result);
      const ir::Type type = kernel_.type(starts[i]);
      ValueId start = starts[i];
      if (merge != merges.end() && (!units.empty() || is_identity(start, merge->second.combiner))) {
        start = b_.constant(type.element, ir::identity_of(merge->second.combiner, type.element));
        empty_.insert(start = b_.broadcast(start, type.dims));
      }
      b_.replace(all[i].arguments[0], firsts.emplace_back(start));
    }
    const DimSet outer = std::exchange(around_, around_ | dims);
    const std::vector<ValueId> yielded = b_.splice(kernel_[id].regions[0]);
    around_ = outer;
    for (size_t i = 0; i < all.size(); ++i) {
      ValueId result = yielded[i];
      const bool is_fold = merges.contains(all[i].result);
      const DimSet tiled = is_fold ? dims - units : dims;
      // The loop takes no step along an empty dimension.
      if (!tiled.empty() &&
          !(is_fold && adds_nothing_if_empty(result, firsts[i], merges.at(all[i].result).combiner, tiled)))
        result = b_.apply(Opcode::Select, {has_positions(tiled), result, firsts[i]});
      if (is_fold && !units.empty()) {
        const Opcode combiner = merges.at(all[i].result).combiner;
        result = fold(combiner, padding_.masked(result, units, combiner), units);
        if (!is_identity(starts[i], combiner)) result = b_.apply(combiner, {starts[i], result});
      }
      b_.replace(all[i].result, result);
    }
  }

  /// Whether `value` is `start`, with a fold over all of `dims` combined into it.
  bool adds_nothing_if_empty(ValueId value, ValueId start, Opcode combiner, DimSet dims) const {
    const auto is_start = [&](ValueId x) {
      return x == start || (is_identity(x, combiner) && is_identity(start, combiner));
    };
    const auto is_fold = [&](ValueId x) {
      const Op& op = kernel_.def(x);
      return op.code == Opcode::Reduce && op.attributes.combiner == combiner && folded_dims(kernel_, op).contains(dims);
    };
    const Op& op = kernel_.def(value);
    if (op.code == Opcode::Mma)
      return folded_dims(kernel_, op).contains(dims) && is_start(op.operands[ir::kAccumulatorOperand]);
    if (op.code != combiner) return is_fold(value) && is_identity(start, combiner);
    return (is_start(op.operands[0]) && is_fold(op.operands[1])) ||
           (is_start(op.operands[1]) && is_fold(op.operands[0]));
  }

  /// A sum of products is one product.
  ValueId fold(Opcode combiner, ValueId terms, DimSet dims) {
    const Op op = kernel_.def(terms);
    const auto has_dims = [&](ValueId operand) { return kernel_.type(operand).dims.contains(dims); };
    if (op.code != Opcode::Mma || combiner != Opcode::Add || !has_dims(op.operands[0]) || !has_dims(op.operands[1]) ||
        !is_identity(op.operands[ir::kAccumulatorOperand], Opcode::Add))
      return b_.reduce(combiner, b_.broadcast(terms, dims), dims);
    const ir::Type type{kernel_.type(terms).element, kernel_.type(terms).dims - dims};
    std::vector<ValueId> operands = op.operands;
    operands[ir::kAccumulatorOperand] = b_.broadcast(b_.constant(type.element, int64_t{0}), type.dims);
    return b_.value(Opcode::Mma, std::move(operands), type);
  }

  /// What an operation comes to if an operand is a fold that nothing has gone into, and that makes it idle.
  ValueId without_empty_state(const Op& op) {
    for (size_t i = 0; op.operands.size() == 2 && i < 2; ++i) {
      if (!empty_.contains(op.operands[i])) continue;
      if (op.code == Opcode::Mul && is_identity(op.operands[i], Opcode::Add)) {
        return *empty_.insert(b_.broadcast(op.operands[i], kernel_.type(op.result()).dims)).first;
      }
      const bool combines = op.code == Opcode::Add || op.code == Opcode::Mul || op.code == Opcode::Min ||
                            op.code == Opcode::Max || op.code == Opcode::And || op.code == Opcode::Or;
      if (combines && is_identity(op.operands[i], op.code))
        return b_.broadcast(op.operands[1 - i], kernel_.type(op.result()).dims);
    }
    return {};
  }

  /// A value that differed between workgroups or steps now has their dimension.
  void add_unit_dims(OpId id) {
    DimSet gained;
    if (kernel_[id].code == Opcode::Position) gained.insert(kernel_[id].attributes.dims[0]);
    for (const ValueId operand : kernel_[id].operands) gained |= kernel_.type(operand).dims;
    for (const ValueId result : kernel_[id].results) kernel_[result].type.dims |= gained & units_;
    if (kernel_[id].code != Opcode::Mma) return;
    const ValueId start = b_.broadcast(kernel_[id].operands[ir::kAccumulatorOperand], gained & units_);
    const DimSet kept = kernel_.type(kernel_[id].result()).dims;
    const bool is_zero = is_identity(kernel_[id].operands[ir::kAccumulatorOperand], Opcode::Add);
    kernel_[id].operands[ir::kAccumulatorOperand] =
        is_zero ? b_.broadcast(b_.constant(kernel_.type(start).element, int64_t{0}), kept) : start;
  }

  /// An effect was done by each workgroup and step, and so not at all if there was none.
  void repeat_as_before(OpId id) {
    if (kernel_[id].code == Opcode::Atomic) {
      for (const DimId dim : (around_ & units_) - span_of(kernel_, kernel_[id]))
        kernel_[id].attributes.dims.push_back(dim);
    }
    const DimSet lacking = around_ - span_of(kernel_, kernel_[id]);
    if (lacking.empty()) return;
    const bool asserts = kernel_[id].code == Opcode::Assert;
    const int operand = asserts ? 0 : ir::kMaskOperand;
    const ValueId runs = has_positions(lacking);
    const ValueId old = kernel_[id].operands[operand];
    const ValueId both =
        asserts ? b_.apply(Opcode::Or, {old, b_.apply(Opcode::Not, {runs})}) : b_.apply(Opcode::And, {old, runs});
    kernel_[id].operands[operand] = both;
  }

  Kernel& kernel_;
  const Proofs& proofs_;
  ir::Rewriter b_;
  Padding padding_{b_};
  DimSet units_;
  DimSet around_;            ///< What the workgroups, and the loops around the operation in hand, go through.
  std::set<ValueId> empty_;  ///< Folds that nothing has gone into.
};

void remove_constraints(Kernel& kernel) {
  for (ir::Condition& assumption : kernel.assumptions)
    assumption.formula = ir::with_first_symbols(kernel, assumption.formula);
  for (ir::Dim& dim : kernel.dims) {
    dim = {.name = dim.name, .loc = dim.loc, .extent = dim.extent, .twin_of = dim.twin_of, .invariant = dim.invariant};
    if (dim.extent) dim.extent = ir::with_first_symbols(kernel, *dim.extent);
  }
  kernel.symbols = {};
  kernel.grid.clear();
  kernel.requirements.clear();
  kernel.schedule.clear();
}

}  // namespace

std::variant<Kernel, Note> lift(Kernel kernel, bool is_for_gradient) {
  if (const std::optional<Note> obstacle = obstacle_in(kernel, is_for_gradient)) return *obstacle;
  Proofs proofs;
  for (const DimId dim : kernel.dims.ids()) {
    if (kernel[dim].split || kernel[dim].stepped) proofs[dim] = sema::invariance_along(kernel, dim);
  }
  if (const std::optional<Note> obstacle = obstacle_to_lifting(kernel, proofs, is_for_gradient)) return *obstacle;
  ir::remove_branches(kernel);
  Lifter(kernel, proofs).run();
  remove_constraints(kernel);
  ir::remove_dead_code(kernel);
  sema::sweep(kernel);
  return kernel;
}

}  // namespace tkw::derive
