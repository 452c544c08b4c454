#include "compiler/explain/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compiler/cost/costs.h"
#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

using Kind = Step::Kind;

constexpr int kIssueCycles = 20;
constexpr size_t kMostEvents = 400;

bool has_loop(const Step& step) {
  return std::ranges::any_of(step.body, [](const Step& inner) { return inner.kind == Kind::Loop || has_loop(inner); });
}

/// Innermost loops take `trips` steps and others one. Of the parts of a split loop, and of branches, the first runs.
void flatten(const std::vector<Step>& steps, int trips, std::vector<const Step*>& events) {
  const Step* previous = nullptr;
  for (const Step& step : steps) {
    const bool alternative = previous != nullptr && previous->kind == step.kind &&
                             (step.kind == Kind::Loop ? previous->loc == step.loc : step.text == "else");
    previous = &step;
    if (alternative || events.size() >= kMostEvents) continue;
    if (step.body.empty()) events.push_back(&step);
    const int times = step.kind == Kind::Loop && !step.subject.empty() && !has_loop(step) ? trips : 1;
    for (int i = 0; i < times; ++i) flatten(step.body, trips, events);
  }
}

class Player {
 public:
  Player(const Kernel& kernel, const Target& target, const Step& role)
      : kernel_(kernel), latency_(static_cast<int>(costs_of(target).first_slot_cycles)) {
    int deepest = 2;
    for (const Channel& channel : kernel.channels) deepest = std::max(deepest, channel.depth);
    flatten(role.body, std::min(deepest + 2, 8), events_);
    // Consumer groups take turns by workgroups, so one workgroup has one group of waves.
    const bool turns = kernel.team.consumer_groups == 1 && std::ranges::count(events_, Kind::TakeTurn, &Step::kind) > 0;
    groups_.resize(turns ? std::max(1, kernel.team.waves / kGroupWaves) : 1);
    const int waves = kernel.team.waves / count();
    for (int i = 0; i < count(); ++i)
      groups_[i].track.name = waves == 1 ? "wave 0" : fmt::format("waves {}–{}", i * waves, ((i + 1) * waves) - 1);
  }

  std::vector<Track> run() {
    while (Group* group = next_group()) perform(*group, *events_[group->next++]);
    std::vector<Track> tracks;
    for (auto& [channel, ring] : rings_) tracks.push_back(std::move(ring.track));
    for (Group& group : groups_) tracks.push_back(std::move(group.track));
    if (!tensor_cores_.spans.empty()) tracks.push_back(std::move(tensor_cores_));
    return tracks;
  }

 private:
  struct Group {
    Track track;
    size_t next = 0;
    int now = 0;
    int turns = 0;
    std::vector<int> products;  ///< When each ends.
    std::map<ChannelId, int> waits;
    std::map<ChannelId, std::vector<int>> releases;
  };
  struct Ring {
    Track track;
    std::vector<int> arrivals;
  };

  int count() const { return static_cast<int>(groups_.size()); }
  int turn_of(const Group& group) const { return (group.turns * count()) + static_cast<int>(&group - groups_.data()); }

  /// When every group has released the slot that delivery `number` needs, if they all have.
  std::optional<int> slot_free(ChannelId channel, int number) {
    const int earlier = number - kernel_.channels[channel].depth;
    int time = 0;
    for (Group& group : groups_) {
      if (earlier >= std::ssize(group.releases[channel])) return std::nullopt;
      if (earlier >= 0) time = std::max(time, group.releases[channel][earlier]);
    }
    return time;
  }

  /// The one that is furthest behind, of those that can go on.
  Group* next_group() {
    Group* best = nullptr;
    for (Group& group : groups_) {
      if (group.next == events_.size()) continue;
      const Step& step = *events_[group.next];
      if (step.kind == Kind::Wait && !slot_free(step.channel, group.waits[step.channel])) continue;
      if (step.kind == Kind::TakeTurn && turn_of(group) > std::ssize(passes_)) continue;
      if (best == nullptr || group.now < best->now) best = &group;
    }
    return best;
  }

  int arrival(const Step& wait, int number) {
    Ring& ring = rings_[wait.channel];
    if (number < std::ssize(ring.arrivals)) return ring.arrivals[number];
    ring.track.name = fmt::format("{}: {}", kernel_.team.producer_waves > 0 ? "producer" : "copies", wait.subject);
    const int begin = std::max(slot_free(wait.channel, number).value_or(0),
                               ring.track.spans.empty() ? 0 : ring.track.spans.back().end);
    const std::string slot = fmt::format("slot {}", number % kernel_.channels[wait.channel].depth);
    ring.track.spans.push_back({Kind::Fill, begin, begin + wait.cycles, slot, wait.loc});
    return ring.arrivals.emplace_back(begin + wait.cycles + latency_);
  }

  static void occupy(Group& group, const Step& step, Kind kind, int end, const std::string& label) {
    if (end <= group.now) return;
    group.track.spans.push_back({kind, group.now, end, label, step.loc});
    group.now = end;
  }

  void multiply(Group& group, const Step& step) {
    const int begin = std::max(group.now, tensor_cores_.spans.empty() ? 0 : tensor_cores_.spans.back().end);
    const int end = begin + std::max(1, step.cycles / count());
    tensor_cores_.spans.push_back({Kind::Product, begin, end, step.subject, step.loc});
    if (step.in_flight > 0) group.products.push_back(end);
    occupy(group, step, Kind::Product, step.in_flight > 0 ? group.now + kIssueCycles : end, step.text);
  }

  void perform(Group& group, const Step& step) {
    const auto stall = [&](int until) { occupy(group, step, Kind::Wait, until, step.text); };
    switch (step.kind) {
      case Kind::Wait: return stall(arrival(step, group.waits[step.channel]++));
      case Kind::Release: return group.releases[step.channel].push_back(group.now);
      case Kind::Product: return multiply(group, step);
      case Kind::Await:
        return stall(step.in_flight < std::ssize(group.products) ? group.products.rbegin()[step.in_flight] : 0);
      case Kind::TakeTurn: return stall(turn_of(group) > 0 ? passes_[turn_of(group) - 1] : 0);
      case Kind::PassTurn: ++group.turns; return passes_.push_back(group.now);
      case Kind::Fill:
      case Kind::Barrier: return occupy(group, step, step.kind, group.now + kIssueCycles, step.text);
      default: return occupy(group, step, step.kind, group.now + (step.cycles / count()), step.subject);
    }
  }

  const Kernel& kernel_;
  int latency_;  ///< Of a copy.
  std::vector<const Step*> events_;
  std::vector<Group> groups_;
  std::map<ChannelId, Ring> rings_;
  std::vector<int> passes_;
  Track tensor_cores_{"tensor cores"};
};

}  // namespace

std::vector<Track> play(const Kernel& kernel, const Target& target, const Step& role) {
  return Player(kernel, target, role).run();
}

}  // namespace tkw::explain
