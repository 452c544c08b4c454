#include "compiler/gradient/stages.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/derive/folds.h"
#include "compiler/gradient/shares.h"

namespace tkw::gradient {
namespace {

/// A stage, and what bears on sharing it.
struct Work : Stage {
  DimSet span;  ///< That all its writes have.
  DimSet crossed;
  std::set<ValueId> products;

  DimSet independent() const { return span - crossed; }
};

class Planner {
 public:
  Planner(Algebra& b, Storage& storage) : b_(b), storage_(storage), graph_(b.kernel) {}

  std::vector<Stage> run(std::vector<OpId> results) {
    for (const OpId effect : results) keep_folds(effect);
    for (const OpId effect : std::set(planned_)) take_in_sums(effect, results);
    for (const OpId effect : results) schedule(effect);
    return {stages_.begin(), stages_.end()};
  }

 private:
  /// Whether `work` reads this value from memory, and does not compute it.
  bool is_read(ValueId value, const Work& work) const {
    const ParamId home = storage_.home_of(value);
    return home && std::ranges::none_of(work.effects, [&](OpId id) { return graph_[id].attributes.param == home; });
  }

  void gather(ValueId value, Work& work, std::set<ValueId>& seen) const {
    if (!seen.insert(value).second) return;
    const Op& op = graph_.def(value);
    if (is_read(value, work)) {
      work.tensors.insert(storage_.home_of(value));
    } else {
      for (const ValueId operand : op.operands) gather(operand, work, seen);
      if (op.attributes.param) work.tensors.insert(op.attributes.param);
      if (op.code == Opcode::Mma) work.products.insert(value);
      work.crossed |= derive::crossed_dims(graph_, op);
    }
    work.values.push_back(value);
  }

  Work work_of(std::vector<OpId> effects) const {
    Work work{{std::move(effects)}};
    work.span = ir::span_of(graph_, graph_[work.effects[0]]);
    std::set<ValueId> seen;
    for (const OpId id : work.effects) {
      work.span = work.span & ir::span_of(graph_, graph_[id]);
      work.tensors.insert(graph_[id].attributes.param);
      for (const ValueId operand : graph_[id].operands) gather(operand, work, seen);
    }
    return work;
  }

  /// The writes of the temps that it reads.
  std::vector<OpId> sources_of(const Work& work) const {
    std::vector<OpId> sources;
    for (const auto& [tensor, effect] : storage_.temps()) {
      if (work.tensors.contains(tensor) && std::ranges::count(work.effects, effect) == 0) sources.push_back(effect);
    }
    return sources;
  }

  /// The last fold of a single write that had better be done once, in a stage before it.
  ValueId fold_to_keep(const Work& work) const {
    const Op& write = graph_[work.effects[0]];
    const DimSet last_axis = ir::indices_of(write).empty() ? DimSet{} : graph_.type(ir::indices_of(write).back()).dims;
    std::set<ValueId> folded;  // Those that a later fold takes in.
    for (auto value = work.values.rbegin(); value != work.values.rend(); ++value) {
      if (is_read(*value, work)) continue;
      const Op& op = graph_.def(*value);
      const DimSet over = derive::folded_dims(graph_, op);
      const DimSet dims = graph_.type(*value).dims;
      if (!derive::crossed_dims(graph_, op).empty() || folded.contains(*value))
        folded.insert(op.operands.begin(), op.operands.end());
      if (over.empty() || storage_.home_of(*value) || !storage_.fits(dims)) continue;
      const bool is_repeated = !dims.contains(work.independent());
      // A row can stay on chip for its second use, but a column or a whole tensor cannot.
      const bool serialises = !(over & work.span).empty() && (work.independent().empty() || (over & last_axis).empty());
      if (is_repeated || serialises || (op.code == Opcode::Mma && folded.contains(*value))) return *value;
    }
    return {};
  }

  void keep_folds(OpId effect) {
    if (!planned_.insert(effect).second) return;
    while (const ValueId fold = fold_to_keep(work_of({effect}))) storage_.keep(fold);
    for (const OpId source : sources_of(work_of({effect}))) keep_folds(source);
  }

  /// The one fold of a write, if it sums tiles of `host` over what that shares among workgroups, and reads the same.
  ValueId sum_beside(const Work& host, const Work& work) const {
    const auto is_fold = [&](ValueId x) {
      return !is_read(x, work) && !derive::crossed_dims(graph_, graph_.def(x)).empty();
    };
    const auto is_common = [&](ValueId x) {
      return (is_read(x, work) || graph_.def(x).code == Opcode::Load) && b_.dims(x) == host.span &&
             std::ranges::count(host.values, x) > 0;
    };
    if (std::ranges::count_if(work.values, is_fold) != 1 || std::ranges::none_of(work.values, is_common)) return {};
    const ValueId sum = *std::ranges::find_if(work.values, is_fold);
    const Op& op = graph_.def(sum);
    const DimSet last_axis = b_.dims(ir::indices_of(graph_[host.effects[0]]).back());
    const bool suits = op.code == Opcode::Reduce && op.attributes.combiner == Opcode::Add &&
                       is_float(b_.element(sum)) && b_.dims(op.operands[0]) == host.span &&
                       (host.independent() - last_axis).contains(work.crossed);
    const auto is_hosts = [&](OpId source) { return std::ranges::count(sources_of(host), source) > 0; };
    return suits && std::ranges::all_of(sources_of(work), is_hosts) ? sum : ValueId();
  }

  /// The same write, with one value of its stage in place of another.
  OpId rewritten(const Work& work, ValueId from, ValueId to) {
    std::map<ValueId, ValueId> changed = {{from, to}};
    const auto current = [&](ValueId x) { return changed.contains(x) ? changed.at(x) : x; };
    for (const ValueId value : work.values) {
      const Op& op = graph_.def(value);
      std::vector<ValueId> operands = op.operands;
      std::ranges::transform(operands, operands.begin(), current);
      if (operands != op.operands && !is_read(value, work))
        changed[value] = b_.value(op.code, operands, graph_.type(value), op.attributes);
    }
    const Op& write = graph_[work.effects[0]];
    return b_.write(write.code, write.attributes.param, current(write.operands[ir::kDataOperand]), {},
                    b_.own_positions(write.attributes.param));
  }

  /// Lets a write with no product do the sums of those `results` that would read its tensors a second time.
  void take_in_sums(OpId effect, std::vector<OpId>& results) {
    const Work host = work_of({effect});
    const auto subscripts_tile = [&](ValueId x) {
      return graph_.def(x).code == Opcode::Gather || graph_.def(x).code == Opcode::TopK;
    };
    if (graph_[effect].code != Opcode::Store || host.span.size() < 2 || !host.products.empty() ||
        changed_.contains(effect) || std::ranges::any_of(host.values, subscripts_tile))
      return;
    std::map<OpId*, ValueId> guests;
    std::vector<ValueId> sums;
    DimSet over;
    for (OpId& result : results) {
      const Work work = work_of({result});
      const bool is_free =
          result != effect && !changed_.contains(result) && std::ranges::none_of(work.values, subscripts_tile);
      const ValueId sum = is_free ? sum_beside(host, work) : ValueId();
      if (!sum || (!sums.empty() && work.crossed != over)) continue;
      over = work.crossed;
      guests[&result] = sum;
      if (std::ranges::count(sums, sum) == 0) sums.push_back(sum);
    }
    if (sums.empty()) return;
    const Shares shares = sum_in_shares(b_, storage_, effect, sums);
    for (const auto& [result, sum] : guests) {
      changed_.insert(*result);
      changed_.insert(*result = rewritten(work_of({*result}), sum, shares.totals.at(sum)));
    }
    std::ranges::replace(results, effect, shares.effects[0]);
    changed_.insert(shares.effects[0]);
    for (const OpId each : shares.effects) groups_[each] = shares.effects;
  }

  bool may_share(const Work& stage, const Work& work) const {
    const auto is_store = [&](const Work& each) { return graph_[each.effects[0]].code == Opcode::Store; };
    const DimSet left = (stage.span & work.span) - (stage.crossed | work.crossed);
    const bool shares_product =
        std::ranges::any_of(work.products, [&](ValueId x) { return stage.products.contains(x); });
    // Products that share nothing would only compete for registers.
    const bool gains = shares_product || (stage.span == work.span && (stage.products.empty() || work.products.empty()));
    const bool keeps_both = left == stage.independent() && left == work.independent();
    const bool keeps_one = left == stage.independent() || left == work.independent();
    return is_store(stage) && is_store(work) && gains && (keeps_both || (shares_product && keeps_one && !left.empty()));
  }

  /// Gives the number of its stage.
  size_t schedule(OpId effect) {
    if (const auto found = places_.find(effect); found != places_.end()) return found->second;
    const std::vector<OpId> group = groups_.contains(effect) ? groups_.at(effect) : std::vector{effect};
    Work work = work_of(group);
    size_t place = 0;
    for (const OpId source : sources_of(work)) place = std::max(place, schedule(source) + 1);
    while (place < stages_.size() && !may_share(stages_[place], work)) ++place;
    if (place == stages_.size()) {
      stages_.push_back(std::move(work));
    } else {
      std::ranges::copy(group, std::back_inserter(stages_[place].effects));
      stages_[place] = work_of(stages_[place].effects);
    }
    for (const OpId each : group) places_[each] = place;
    return place;
  }

  Algebra& b_;
  Storage& storage_;
  const Kernel& graph_;
  std::set<OpId> planned_;
  std::set<OpId> changed_;                    ///< By `take_in_sums`, which takes each only once.
  std::map<OpId, std::vector<OpId>> groups_;  ///< The writes that it has put together.
  std::map<OpId, size_t> places_;
  std::vector<Work> stages_;
};

}  // namespace

std::vector<Stage> plan_stages(Algebra& b, Storage& storage, const std::vector<OpId>& results) {
  return Planner(b, storage).run(results);
}

}  // namespace tkw::gradient
