#include "compiler/derive/split.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "compiler/derive/lift.h"
#include "compiler/derive/steps.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/names.h"
#include "compiler/ir/rewriter.h"
#include "compiler/sema/tuning/proof.h"
#include "compiler/support/limits.h"

namespace tkw::derive {
namespace {

using ir::ParamId;

/// Whether anything in the kernel shows its workgroups, or says how they are to run.
bool has_own_plan(const Kernel& kernel) {
  const auto is_dealt_out = [](const ir::Dim& dim) { return dim.split && dim.stepped; };
  return obstacle_in(kernel) || !kernel.schedule.empty() || std::ranges::any_of(kernel.dims, is_dealt_out);
}

bool shows(const Op& op) { return ir::writes_global(op.code) || op.code == Opcode::Assert; }

/// Whether a loop only stores each step's own positions, and nothing after it has an effect: as for a scan. A part can
/// then do its steps again, once it knows what the parts before it have folded.
bool writes_in_steps(const Kernel& kernel, OpId loop) {
  const ir::Structure structure(kernel);
  const auto obstructs = [&](OpId id) {
    return shows(kernel[id]) && (kernel[id].code != Opcode::Store || !structure.contains(loop, id) ||
                                 !ir::has_own_tile_each_step(kernel, structure, id));
  };
  const auto reads_written = [&](const Op& op) {
    return op.code == Opcode::Load && kernel[op.attributes.param].access != Access::In;
  };
  // A call in place would read back what the step has stored, which a part that only folds does not store.
  std::vector<ParamId> stored;
  const auto reads_back = [&](const Op& op) {
    if (op.code == Opcode::Store) stored.push_back(op.attributes.param);
    const auto may_be_it = [&](ParamId tensor) { return ir::may_alias(kernel, tensor, op.attributes.param); };
    return op.code == Opcode::Load && std::ranges::any_of(stored, may_be_it);
  };
  return kernel[loop].attributes.dims.size() == 1 && std::ranges::none_of(structure.ops(), obstructs) &&
         !ir::any_op(kernel, reads_written) && !ir::holds_any(kernel, loop, reads_back);
}

/// The loops of the body that follow no effect, and need no earlier loop over their own dimensions. Each part repeats
/// any other loop that they need.
std::vector<OpId> leading_loops(const Kernel& kernel) {
  std::vector<OpId> loops;
  std::map<ValueId, DimSet> looped;  // The dimensions of the loops that each value needs.
  for (const OpId id : kernel[kernel.body].ops) {
    if (ir::holds_any(kernel, id, shows) && !(kernel[id].code == Opcode::For && writes_in_steps(kernel, id))) break;
    DimSet earlier;
    DimSet own;
    ir::walk(kernel, id, [&](OpId inner) {
      for (const ValueId operand : kernel[inner].operands) earlier |= looped[operand];
      for (const DimId dim : kernel[inner].attributes.dims)
        own |= kernel[inner].code == Opcode::For ? DimSet{dim} : DimSet();
    });
    if (kernel[id].code == Opcode::For && !kernel[id].results.empty() && (earlier & own).empty()) loops.push_back(id);
    for (const ValueId result : kernel[id].results) looped[result] = earlier | own;
  }
  return loops;
}

class Splitter {
 public:
  Splitter(const Kernel& source, OpId loop, DimId dim)
      : source_(source), loop_(loop), dim_(dim), carried_(carried_by(source, loop)) {}

  std::optional<Split> run() {
    if (!can_merge()) return std::nullopt;
    Split split{.count = count_, .bound = bound_, .scans = scans_};
    Kernel both = source_;
    for (const char* name : {"PARTS", "PART"}) ir::add_fresh_dim(both, {.name = name, .loc = source_[loop_].loc});
    for (const ir::Carried& carried : carried_) {
      const Parameter& temp = split.temps.emplace_back(temp_for(both, carried.result));
      if (temp.dims.size() > limits::kRank) return std::nullopt;
      both.params.add({temp, source_[loop_].loc});
    }
    if (scans_) {
      share_steps(both);
      split.parts = half_of(write_parts(both), "parts");
      split.rest = half_of(resume_parts(std::move(both)), "rest");
      return split;
    }
    std::optional<Kernel> merging = merge_parts(both);
    std::variant<Kernel, Note> rest = merging ? lift(std::move(*merging)) : Note();
    if (std::holds_alternative<Note>(rest)) return std::nullopt;
    share_steps(both);
    split.parts = half_of(write_parts(std::move(both)), "parts");
    split.rest = half_of(std::get<Kernel>(std::move(rest)), "rest");
    return split;
  }

 private:
  bool can_merge() {
    const sema::Invariance proof = sema::invariance_along(source_, dim_);
    merges_ = proof.merges;
    for (const RankingFold& fold : ranking_folds(source_, loop_)) {
      if (!proof.of_values[fold.x.index]) continue;
      merges_[carried_[fold.best].result] = {fold.combiner};
      merges_[carried_[fold.position].result] = {Opcode::Max};
      rankings_[fold.position] = fold;
    }
    const auto is_mergeable = [&](const ir::Carried& carried) {
      const ir::Type type = source_.type(carried.result);
      // A part of a product may overflow where the whole, which has met a zero, does not.
      if (!merges_.contains(carried.result) ||
          (merges_[carried.result].combiner == Opcode::Mul && is_float(type.element)))
        return false;
      return (bits_of(type.element) >= 32 || type.element == Element::Bool) &&
             sema::originals(source_, type.dims) == type.dims;
    };
    // A part is stored by position, so it must not depend on the tile that computes it.
    const auto is_by_position = [&](DimId dim) {
      if (is_unit(source_, dim)) return true;
      const std::vector<bool> is_free = sema::invariance_along(source_, dim).of_values;
      return std::ranges::all_of(source_[loop_].results, [&](ValueId result) { return is_free[result.index]; });
    };
    const auto is_plain = [](const auto& merge) { return merge.second.shift.empty(); };
    if (scans_ && !(rankings_.empty() && std::ranges::all_of(merges_, is_plain))) return false;
    return source_.dims.size() + 2 <= ir::kMaxDeclaredDims &&
           source_.params.size() + std::ssize(carried_) <= limits::kParameters && proof.of_skipped_steps &&
           std::ranges::all_of(carried_, is_mergeable) && std::ranges::all_of(source_.grid, is_by_position);
  }

  /// Its dimensions are in the order of the tensors that are written, so that both kernels move whole rows. If it lacks
  /// their rows, its own are the parts.
  Parameter temp_for(const Kernel& kernel, ValueId result) const {
    DimSet left = source_.type(result).dims;
    for (const DimId dim : source_.grid) left |= is_unit(source_, dim) ? DimSet{dim} : DimSet{};
    std::vector<int> inner_first;
    for (const ir::Param& param : source_.params) {
      if (param.declared.access != Access::In)
        inner_first.insert(inner_first.end(), param.declared.dims.rbegin(), param.declared.dims.rend());
    }
    const bool has_rows = !inner_first.empty() && left.contains(DimId(inner_first[0]));
    for (const DimId dim : left) inner_first.push_back(dim.index);
    inner_first.insert(has_rows ? inner_first.end() : inner_first.begin(), count_.index);
    left.insert(count_);
    std::erase_if(inner_first,
                  [&](int dim) { return !std::exchange(left, left - DimSet{DimId(dim)}).contains(DimId(dim)); });
    const std::string& name = source_[result].name;
    return {.name = fresh_name(kernel, (name.empty() ? "fold" : name) + "_parts"),
            .element = source_.type(result).element,
            .dims = {inner_first.rbegin(), inner_first.rend()},
            .subscripted = true};
  }

  ParamId temp_of(size_t carried) const { return ParamId(static_cast<int>(source_.params.size() + carried)); }

  ValueId identity_for(ir::Builder& b, size_t carried) const {
    const Element element = source_.type(carried_[carried].result).element;
    return b.constant(element, ir::identity_of(merges_.at(carried_[carried].result).combiner, element));
  }

  void share_steps(Kernel& kernel) const {
    kernel[dim_].split = true;
    kernel[dim_].split_into = Formula::leaf(Formula::Kind::Extent, count_.index);
    kernel.grid.push_back(dim_);
    if (!scans_ || !kernel[dim_].step_by) return;
    // Both halves must give each part the same positions.
    substitute(*kernel[dim_].step_by, [&](const Formula& leaf) {
      if (leaf.kind == Formula::Kind::Symbol) kernel.symbols[ir::SymbolId(leaf.index)].domain.resize(1);
      return std::optional<Formula>();
    });
  }

  /// The source, whose loop goes on from what the earlier parts have folded.
  Kernel resume_parts(Kernel kernel) const {
    ir::Rewriter b(kernel);
    b.run([&](OpId id) {
      for (size_t i = 0; id == loop_ && i < carried_.size(); ++i) {
        const Opcode combiner = merges_.at(carried_[i].result).combiner;
        std::vector order = {b.leaf(Opcode::Position, bound_), b.leaf(Opcode::Group, dim_)};
        if (source_[loop_].attributes.reversed) std::swap(order[0], order[1]);
        const ValueId earlier =
            b.apply(Opcode::Select, {b.apply(Opcode::Lt, order), load_parts(b, i), identity_for(b, i)});
        const ValueId start = b.apply(combiner, {kernel[loop_].operands[i], b.reduce(combiner, earlier, {bound_})});
        kernel[loop_].operands[i] = start;
      }
      b.keep(id);
    });
    return kernel;
  }

  Kernel write_parts(Kernel kernel) const {
    for (const ParamId id : kernel.params.ids())
      kernel.params[id].declared.access = id < temp_of(0) ? Access::In : Access::Out;
    for (ir::Param& param : kernel.params) param.declared.overwritten = false;
    for (ir::Block& block : kernel.blocks)
      std::erase_if(block.ops, [&](OpId id) { return scans_ && shows(kernel[id]); });

    std::vector<OpId>& ops = kernel[kernel.body].ops;
    ops.erase(std::ranges::find(ops, loop_), ops.end());
    ir::Builder b(kernel, kernel.body);
    b.loc = source_[loop_].loc;
    const ValueId part = b.leaf(Opcode::Group, dim_);
    // What a sum or a product starts from goes into the first part alone. A scan adds it later.
    for (size_t i = 0; i < carried_.size(); ++i) {
      const Opcode combiner = merges_.at(carried_[i].result).combiner;
      const ValueId start = source_[loop_].operands[i];
      const ValueId identity = identity_for(b, i);
      if ((combiner != Opcode::Add && combiner != Opcode::Mul) ||
          constant_of(kernel, start) == constant_of(kernel, identity))
        continue;
      const ValueId takes = scans_ ? b.boolean(false) : b.apply(Opcode::Eq, {part, b.i64(0)});
      const ValueId chosen = b.apply(Opcode::Select, {takes, start, identity});
      kernel[loop_].operands[i] = chosen;
    }
    b.append(loop_);
    for (size_t i = 0; i < carried_.size(); ++i)
      b.add(Opcode::Store, temp_operands(b, temp_of(i), carried_[i].result, count_, part), {}, {.param = temp_of(i)});
    return kernel;
  }

  /// A free value of the loop, computed outside it. There is none if it differs from step to step.
  ValueId outside_loop(ir::Cloner& cloner, ValueId value) const {
    bool varies = false;
    const ValueId copy = cloner.clone_slice(value, [&](ValueId each) {
      if (!structure_.defined_inside(each, loop_)) return false;
      const Op& op = source_.def(each);
      const auto is_stepped = [&](DimId dim) { return source_[source_.original(dim)].stepped; };
      varies = varies || !op.regions.empty() ||
               (op.code != Opcode::Extent && std::ranges::any_of(op.attributes.dims, is_stepped));
      return !varies;
    });
    return varies ? ValueId() : copy;
  }

  /// What brings a part from its own running values to the merged ones, as an exponent.
  ValueId repair(ir::Builder& b, const sema::Shift& shift, const std::map<ValueId, std::pair<ValueId, ValueId>>& atoms,
                 Element element) const {
    ir::Cloner cloner(b);
    ValueId exponent;
    for (const auto& [atom, weight] : shift.terms()) {
      if (!atoms.contains(atom)) return {};
      const ValueId own = b.convert(atoms.at(atom).first, element);
      const ValueId merged = b.convert(atoms.at(atom).second, element);
      // Both are minus infinity where nothing is present.
      ValueId term = b.apply(Opcode::Select, {b.apply(Opcode::Eq, {own, merged}), b.constant(element, 0.0),
                                              b.apply(Opcode::Sub, {own, merged})});
      if (weight.number != -1) term = b.apply(Opcode::Mul, {term, b.constant(element, -weight.number)});
      for (const auto& [factor, power] : weight.powers) {
        const ValueId value = outside_loop(cloner, factor);
        if (!value) return {};
        for (int i = 0; i < std::abs(power); ++i)
          term = b.apply(power > 0 ? Opcode::Mul : Opcode::Div, {term, b.convert(value, element)});
      }
      exponent = exponent ? b.apply(Opcode::Add, {exponent, term}) : term;
    }
    return exponent;
  }

  ValueId load_parts(ir::Builder& b, size_t carried) const {
    const ir::Type type = source_.type(carried_[carried].result);
    return b.value(
        Opcode::Load,
        temp_operands(b, temp_of(carried), identity_for(b, carried), count_, b.leaf(Opcode::Position, bound_)),
        {type.element, type.dims | DimSet{bound_}}, {.param = temp_of(carried)});
  }

  /// That of the first part with the best value, and -1 for the others. Only the last parts can be empty.
  ValueId winning_position(ir::Builder& b, const RankingFold& fold) const {
    const ValueId winner =
        b.value(Opcode::ArgReduce, {load_parts(b, fold.best), b.boolean(true)},
                source_.type(carried_[fold.position].result), {.dims = {bound_}, .combiner = fold.combiner});
    const ValueId wins = b.apply(Opcode::Eq, {b.leaf(Opcode::Position, bound_), winner});
    return b.apply(Opcode::Select, {wins, load_parts(b, fold.position), b.i64(-1)});
  }

  /// The source, with merged parts in place of the loop.
  std::optional<Kernel> merge_parts(Kernel kernel) const {
    ir::Rewriter b(kernel);
    std::map<ValueId, std::pair<ValueId, ValueId>> atoms;  // Each part's value, and the merged one.
    bool is_repaired = true;
    const auto merge = [&](size_t i) {
      const sema::Merge& rule = merges_.at(carried_[i].result);
      const ir::Type type = source_.type(carried_[i].result);
      ValueId parts = rankings_.contains(i) ? winning_position(b, rankings_.at(i)) : load_parts(b, i);
      if (!rule.shift.empty()) {
        const ValueId exponent = type.element == Element::F32 ? repair(b, rule.shift, atoms, type.element) : ValueId();
        is_repaired = is_repaired && exponent;
        // Past the last part, the factor may be infinite.
        const ValueId exists = b.apply(Opcode::Lt, {b.leaf(Opcode::Position, bound_), b.leaf(Opcode::Extent, count_)});
        if (exponent)
          parts = b.apply(Opcode::Select, {exists, b.apply(Opcode::Mul, {parts, b.apply(Opcode::Exp, {exponent})}),
                                           identity_for(b, i)});
      }
      const ValueId merged = b.reduce(rule.combiner, parts, {bound_});
      if (rule.combiner == Opcode::Max || rule.combiner == Opcode::Min)
        atoms[carried_[i].arguments[0]] = {parts, merged};
      b.replace(carried_[i].result, merged);
    };
    b.run([&](OpId id) {
      if (id != loop_) return b.keep(id);
      for (const bool shifted : {false, true}) {
        for (size_t i = 0; i < carried_.size(); ++i) {
          if (merges_.at(carried_[i].result).shift.empty() != shifted) merge(i);
        }
      }
    });
    return is_repaired ? std::optional(std::move(kernel)) : std::nullopt;
  }

  const Kernel& source_;
  OpId loop_;
  DimId dim_;
  std::vector<ir::Carried> carried_;
  bool scans_ = ir::holds_any(source_, loop_, shows);
  ir::Structure structure_{source_};
  DimId count_{static_cast<int>(source_.dims.size())};
  DimId bound_{count_.index + 1};
  std::map<ValueId, sema::Merge> merges_;
  std::map<size_t, RankingFold> rankings_;  ///< By their positions.
};

}  // namespace

DimSet long_folds(const Kernel& kernel) {
  DimSet dims;
  for (const OpId loop : has_own_plan(kernel) ? std::vector<OpId>() : leading_loops(kernel)) {
    for (const DimId dim : kernel[loop].attributes.dims) dims.insert(dim);
  }
  return dims;
}

std::optional<Split> split_fold(const Kernel& kernel, DimId dim) {
  Kernel source = kernel;
  ir::remove_dead_code(source);
  for (const OpId loop : leading_loops(source)) {
    if (std::ranges::count(source[loop].attributes.dims, dim) > 0) return Splitter(source, loop, dim).run();
  }
  return std::nullopt;
}

}  // namespace tkw::derive
