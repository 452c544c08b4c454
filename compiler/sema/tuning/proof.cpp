#include "compiler/sema/tuning/proof.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/ir/slice.h"
#include "compiler/ir/structure.h"
#include "compiler/sema/tuning/bounds.h"
#include "compiler/sema/tuning/marks.h"
#include "compiler/sema/tuning/rules.h"

namespace tkw::sema {
namespace {

using ir::Carried;
using ir::Op;
using ir::Opcode;
using ir::OpId;
using ir::ValueId;
using enum Form::Kind;

/// Follows forms through loops, branches and memory.
class Prover {
 public:
  Prover(const ir::Kernel& kernel, const TunedCuts& cuts, DimId dim, bool shares_move)
      : kernel_(kernel),
        cuts_(cuts),
        dim_(dim),
        steps_move_(cuts.steps.contains(dim) || (shares_move && !is_unit(kernel, dim))),
        shares_move_(shares_move),
        forms_(kernel, dim) {}

  /// Those that have no proof.
  std::set<OpId> doubtful_writes() {
    constexpr int kMostRounds = 16;
    for (int round = 0; round < kMostRounds; ++round) {
      const size_t assumed = unsteady_.size() + unstable_.size();
      doubtful_.clear();
      merges_.clear();
      visit(kernel_.body, {});
      is_settled_ = unsteady_.size() + unstable_.size() == assumed;
      if (is_settled_) return doubtful_;
    }
    const std::vector<OpId> all = structure_.global_writes();
    return {all.begin(), all.end()};
  }

  Invariance invariance() {
    const std::set<OpId> doubtful = doubtful_writes();
    const auto is_where = [&](OpId op) { return kernel_[op].code == Opcode::Where; };
    Invariance found{doubtful.empty() && !has_doubtful_assertion_,
                     is_settled_ && std::ranges::none_of(doubtful, is_where),
                     {},
                     merges_};
    for (const ValueId value : kernel_.values.ids()) found.of_values.push_back(is_settled_ && forms_[value].is(Free));
    return found;
  }

 private:
  struct Place {
    bool in_loop = false;     ///< Over the dimension.
    bool is_guarded = false;  ///< By a condition that is not free.
  };

  void visit(ir::BlockId block, Place place) {
    for (const OpId id : kernel_[block].ops) {
      const Op& op = kernel_[id];
      if (is_control(op.code)) {
        visit_control(id, place);
        continue;
      }
      // Steps that are skipped may change any result.
      if (op.code == Opcode::Where && !forms_.are_free(op.operands)) doubtful_.insert(id);
      if ((writes_global(op.code) || op.code == Opcode::Ragged) && !is_steady_write(op, place)) doubtful_.insert(id);
      has_doubtful_assertion_ |= op.code == Opcode::Assert && (place.is_guarded || !forms_.are_free(op.operands));
      if (writes_global(op.code) && may_reach_other_tiles(op, place)) unstable_.insert(op.attributes.param);
      forms_.runs_a_fixed_number_of_times = place.in_loop && !steps_move_;
      for (const ValueId result : op.results) forms_[result] = form_of(op);
    }
  }

  Form form_of(const Op& op) const {
    switch (op.code) {
      case Opcode::Symbol: {
        const auto cut = cuts_.cut_by.find(op.attributes.symbol);
        return cut != cuts_.cut_by.end() && cut->second.contains(dim_) ? kOpaque : Form();
      }
      case Opcode::Group: return shares_move_ && op.attributes.dims[0] == dim_ ? kOpaque : Form();
      case Opcode::Atomic: return kOpaque;
      case Opcode::Load:
        return forms_.are_free(op.operands) && !unstable_.contains(op.attributes.param) ? Form() : kOpaque;
      case Opcode::Exp:
      case Opcode::Exp2: {
        const bool is_shifted_tile = forms_[op.operands[0]].is(Shifted) && forms_.spans(kernel_.type(op.result()).dims);
        return is_shifted_tile && !is_bounded(kernel_, structure_, forms_, op) ? kOpaque : forms_.of_result(op);
      }
      default: return forms_.of_result(op);
    }
  }

  bool may_reach_other_tiles(const Op& write, Place place) const {
    const Parameter& tensor = kernel_[write.attributes.param];
    return (place.in_loop || shares_move_) && (tensor.subscripted || std::ranges::count(tensor.dims, dim_.index) == 0);
  }

  bool is_steady_write(const Op& write, Place place) const {
    const DimSet span = span_of(kernel_, write);
    if (place.is_guarded || paired(kernel_, span).contains(dim_)) return false;
    if (write.code != Opcode::Atomic || forms_.spans(span)) return forms_.are_free(write.operands);
    const Opcode combiner = write.attributes.combiner;
    const Form& data = forms_[write.operands[ir::kDataOperand]];
    const bool repeats = place.in_loop ? steps_move_ : shares_move_ && cuts_.counts.contains(dim_);
    return forms_.are_free(std::span(write.operands).subspan(ir::kMaskOperand)) &&
           (data.is(Free) ? !repeats || is_idempotent(combiner)
                          : data.combiner == combiner && !data.past && !data.has_shifts());
  }

  ValueId first_of(const Carried& carried) const { return value_of(kernel_, carried.sources.front()); }
  ValueId next_of(const Carried& carried) const { return value_of(kernel_, carried.sources.back()); }

  /// A maximum that starts from a finite number.
  bool stays_finite(const Carried& carried) const {
    const std::optional<Number> start = constant_of(kernel_, first_of(carried));
    const Op& step = kernel_.def(next_of(carried));
    return start && std::visit([](auto held) { return std::isfinite(held); }, *start) && step.code == Opcode::Max &&
           std::ranges::count(step.operands, carried.arguments[0]) > 0;
  }

  void visit_control(OpId id, Place place) {
    const Op& op = kernel_[id];
    const bool is_own = std::ranges::count(op.attributes.dims, dim_) > 0;
    const std::vector<Carried> all = carried_by(kernel_, id);
    for (const Carried& carried : all) {
      for (const ValueId argument : carried.arguments) {
        const bool changes = is_own && next_of(carried) != argument;
        forms_[argument] = changes ? Form{.kind = Folded, .past = argument, .is_above_lowest = stays_finite(carried)}
                           : unsteady_.contains(carried.result) ? kOpaque
                                                                : forms_[first_of(carried)];
      }
    }
    const auto is_guard = [&] { return op.code != Opcode::For && !forms_[sema::condition_of(kernel_, op)].is(Free); };
    for (const ir::BlockId region : op.regions)
      visit(region, {place.in_loop || is_own, place.is_guarded || is_guard()});
    if (is_own) return complete(all);
    for (const Carried& carried : all) {
      const Form& first = forms_[first_of(carried)];
      const Form after =
          is_guard() || unsteady_.contains(carried.result) ? kOpaque : either(first, forms_[next_of(carried)]);
      // Any other loop was followed as if each step began like the first.
      if (op.code != Opcode::If && after.is(Opaque) && !first.is(Opaque)) unsteady_.insert(carried.result);
      forms_[carried.result] = after;
    }
  }

  /// Gives the results of a loop over the dimension their forms: those of plain folds, and then those that are shifted
  /// by them.
  void complete(std::span<const Carried> all) {
    std::map<ValueId, Shift> at_start;
    std::map<ValueId, Shift> after_step;
    std::map<ValueId, Shift> at_end;
    const auto settle = [&](const Carried& carried) {
      merges_.erase(carried.result);
      const Form& next = forms_[next_of(carried)];
      const Form& first = forms_[first_of(carried)];
      if (next_of(carried) == carried.arguments[0]) return first;
      if (next.is(Free)) return shares_move_ || !first.is(Free) ? kOpaque : next;
      const Shift before = next.shift - next.past_shift;
      const std::optional<Shift> last = before.substitute(at_end);
      if (next.past != carried.arguments[0] || !next.combiner || !last || before.substitute(after_step) != next.shift)
        return kOpaque;
      const bool is_empty = forms_.is_identity(first_of(carried), *next.combiner);
      const bool is_whole = first.is(Free) || first.is(Scaled);
      const bool continues = shares_move_ && !(is_whole && is_idempotent(*next.combiner))
                                 ? first.combiner == next.combiner && !first.past
                                 : is_whole;
      if (!is_empty && (!continues || before.substitute(at_start) != first.shift)) return kOpaque;
      merges_[carried.result] = {*next.combiner, before};
      return shares_move_ ? Form{.kind = Folded, .shift = *last, .combiner = next.combiner}
                          : form_with(Scaled, *last, false);
    };
    for (const Carried& carried : all) forms_[carried.result] = settle(carried);
    for (const Carried& carried : all) {
      const std::array forms = {forms_.as_shifted(first_of(carried)), forms_.as_shifted(next_of(carried)),
                                forms_.as_shifted(carried.result)};
      if (std::ranges::count(forms, Opaque, &Form::kind) > 0 || !forms[1].is_bare) continue;
      at_start[carried.arguments[0]] = forms[0].shift;
      after_step[carried.arguments[0]] = forms[1].shift;
      at_end[carried.arguments[0]] = forms[2].shift;
    }
    for (const Carried& carried : all) forms_[carried.result] = settle(carried);
  }

  const ir::Kernel& kernel_;
  const TunedCuts& cuts_;
  DimId dim_;
  bool steps_move_;
  bool shares_move_;
  Forms forms_;
  ir::Structure structure_{kernel_};
  std::set<ValueId> unsteady_;      ///< The results of other loops whose steps change a form.
  std::set<ir::ParamId> unstable_;  ///< The tensors in which one tile may read what another wrote.
  std::set<OpId> doubtful_;
  std::map<ValueId, Merge> merges_;
  bool is_settled_ = false;
  bool has_doubtful_assertion_ = false;
};

bool asks_for_parts(const ir::Kernel& kernel, OpId write, DimId dim) {
  if (!is_access(kernel[write].code)) return false;
  std::vector<ir::ValueUse> indices;
  for (const ValueId index : indices_of(kernel[write])) indices.push_back({write, index});
  return std::ranges::any_of(slice_of(kernel, indices, /*past_accesses=*/false), [&](const ir::ValueUse& use) {
    const Op& op = kernel.def(use.value);
    return op.code == Opcode::Group && op.attributes.dims[0] == dim;
  });
}

}  // namespace

bool is_proved(const ir::Kernel& kernel, const TunedCuts& cuts, DimId dim) {
  const bool shares_move = cuts.shares.contains(dim);
  const std::set<OpId> doubtful = Prover(kernel, cuts, dim, shares_move).doubtful_writes();
  if (doubtful.empty() || !shares_move) return doubtful.empty();
  const std::set<OpId> in_each_share =
      cuts.steps.contains(dim) ? Prover(kernel, cuts, dim, false).doubtful_writes() : std::set<OpId>();
  return std::ranges::all_of(
      doubtful, [&](OpId write) { return asks_for_parts(kernel, write, dim) && !in_each_share.contains(write); });
}

Invariance invariance_along(const ir::Kernel& kernel, DimId dim) {
  TunedCuts cuts(kernel);
  const bool is_tiled = !is_unit(kernel, dim);
  const bool shares_move = kernel[dim].split && is_tiled;
  if (kernel[dim].stepped && is_tiled) cuts.steps.insert(dim);
  if (shares_move) cuts.counts.insert(dim);
  return Prover(kernel, cuts, dim, shares_move).invariance();
}

}  // namespace tkw::sema
