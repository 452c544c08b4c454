#include "compiler/passes/schedule/step_order.h"

#include <algorithm>
#include <array>

#include "compiler/analysis/products.h"

namespace tkw::passes {
namespace {

using Ops = std::vector<OpId>;

class Orderer {
 public:
  Orderer(const Kernel& kernel, const DependenceGraph& graph, const Schedule& schedule)
      : kernel_(kernel), graph_(graph), schedule_(schedule) {
    for (const OpId id : std::span(graph.ops()).first(graph.ops().size() - 1)) {
      const int stage = schedule.stage_of(id);
      (stage < 0 ? ahead_ : stage == 0 ? early_ : late_).push_back(id);
    }
  }

  Ops run() {
    switch (schedule_.hides) {
      case Schedule::Hides::Work: issue_before_awaiting(); break;
      case Schedule::Hides::FirstReads: hide_first_reads(); break;
      case Schedule::Hides::Exchange: hide_exchange(); break;
    }
    // Loads lead, since nothing in the step waits for them.
    const auto fills = std::span(ahead_).subspan(move_first(ahead_, [&](OpId id) { return !has_effect(kernel_[id]); }));
    order_.insert(order_.begin(), ahead_.begin(), ahead_.end() - std::ssize(fills));
    std::map<ChannelId, Ops> by_channel;
    for (const OpId id : fills) by_channel[kernel_[id].attributes.channel].push_back(id);
    for (const auto& [channel, fill] : by_channel) order_.insert(place_to_refill(channel), fill.begin(), fill.end());
    return order_;
  }

 private:
  Ops::iterator find(Ops& ops, Opcode code) const {
    return std::ranges::find(ops, code, [&](OpId id) { return kernel_[id].code; });
  }

  /// The operations of the same step that use a result of `id`.
  Ops users_of(OpId id) const {
    Ops users;
    for (const Dependence& use : graph_.out_of(id)) {
      if (use.kind == Dependence::Kind::Value && use.steps == 0) users.push_back(use.to);
    }
    return users;
  }

  /// The step before's last product runs while this step's first fragments arrive.
  void hide_first_reads() {
    order_ = early_;
    const auto is_past_first_reads = [&](OpId id) {
      return kernel_[id].code != Opcode::Fragments || kernel_[id].attributes.integer() > 0;
    };
    order_.insert(std::find_if(find(order_, Opcode::Fragments), order_.end(), is_past_first_reads), late_.begin(),
                  late_.end());
  }

  /// The product of the step before's exchange runs while this step's is stored. All else keeps its place.
  void hide_exchange() {
    order_.assign(graph_.ops().begin(), graph_.ops().end() - 1);
    const std::set<OpId> issue(late_.begin(), find(late_, Opcode::Await));
    move_first({find(order_, Opcode::Acquire), order_.end()}, [&](OpId id) { return issue.contains(id); });
    std::erase_if(order_, [&](OpId id) { return schedule_.stage_of(id) < 0; });
  }

  /// Both stages issue their products before either awaits any.
  void issue_before_awaiting() {
    const std::set<OpId> last = late_.empty() ? std::set<OpId>() : only_for_next_step();
    Ops tail;
    std::ranges::copy_if(early_, std::back_inserter(tail), [&](OpId id) { return last.contains(id); });
    std::erase_if(early_, [&](OpId id) { return last.contains(id); });
    const std::array cuts = {find(early_, Opcode::Await), find(late_, Opcode::Await)};
    order_.insert(order_.end(), early_.begin(), cuts[0]);
    order_.insert(order_.end(), late_.begin(), cuts[1]);
    order_.insert(order_.end(), cuts[0], early_.end());
    order_.insert(order_.end(), cuts[1], late_.end());
    order_.insert(order_.end(), tail.begin(), tail.end());
  }

  /// The narrowing and masking of operands for the late stage, which should wait until the registers that it replaces
  /// are free. `ptxas` serialises a product whose operand's registers are written while it runs. So if the early stage
  /// also uses such an operand, that work waits too, unless it has effects.
  std::set<OpId> only_for_next_step() const {
    const auto is_late = [&](OpId id) { return schedule_.stage_of(id) > 0; };
    const auto makes = [&](OpId id, Opcode code) {
      return kernel_[id].code == code && kernel_[kernel_[id].result()].home == Home::Registers;
    };
    std::set<OpId> last;
    for (auto id = early_.rbegin(); id != early_.rend(); ++id) {
      const auto waits = [&](OpId user) { return is_late(user) || last.contains(user); };
      if ((makes(*id, Opcode::Convert) || makes(*id, Opcode::Select)) && std::ranges::all_of(users_of(*id), waits))
        last.insert(*id);
    }
    const auto multiplies_late = [&](OpId user) {
      return is_late(user) ? is_async_product(kernel_[user]) : last.contains(user) && makes(user, Opcode::Select);
    };
    Ops in_use;
    std::ranges::copy_if(early_, std::back_inserter(in_use), [&](OpId id) {
      return makes(id, Opcode::Convert) && !last.contains(id) && std::ranges::any_of(users_of(id), multiplies_late);
    });
    std::set<OpId> joining = graph_.with_dependents(in_use, [&](const Dependence& use) {
      return use.steps == 0 && !is_late(use.to) && kernel_[use.to].code != Opcode::Yield;
    });
    const auto is_fixed = [&](OpId id) {
      return holds_any(kernel_, id, has_effect) || kernel_[id].code == Opcode::Mma;
    };
    if (std::ranges::none_of(joining, is_fixed)) last.merge(joining);
    return last;
  }

  /// A slot is refilled once it has been released. With three slots or more that is the step before's, and the copies
  /// can go halfway through a sliced product, whose instructions hide them.
  Ops::iterator place_to_refill(ChannelId channel) {
    Ops products;
    std::ranges::copy_if(order_, std::back_inserter(products), [&](OpId id) {
      return kernel_[id].code == Opcode::Mma && kernel_[kernel_[id].operands[1]].home != Home::Shared;
    });
    if (!products.empty() && kernel_.channels[channel].depth > 2)
      return std::ranges::find(order_, products[products.size() / 2]);
    const auto releases = [&](OpId id) {
      return kernel_[id].code == Opcode::Release && kernel_[id].attributes.channel == channel;
    };
    return std::ranges::find_if(order_, releases) + 1;
  }

  const Kernel& kernel_;
  const DependenceGraph& graph_;
  const Schedule& schedule_;
  Ops ahead_;
  Ops early_;
  Ops late_;
  Ops order_;
};

}  // namespace

void order_stages(const Kernel& kernel, const DependenceGraph& graph, Schedule& schedule) {
  schedule.order = Orderer(kernel, graph, schedule).run();
}

std::optional<Dependence> broken_dependence(const DependenceGraph& graph, const Schedule& schedule) {
  std::map<OpId, size_t> places;
  for (const OpId id : schedule.order) places.emplace(id, places.size());
  const auto time_of = [&](OpId id, int step) { return std::pair(step + schedule.stage_of(id), places.at(id)); };
  for (const OpId id : schedule.order) {
    for (const Dependence& each : graph.into(id)) {
      if (each.kind != Dependence::Kind::Value && time_of(each.from, 0) > time_of(each.to, each.steps)) return each;
    }
  }
  return std::nullopt;
}

}  // namespace tkw::passes
