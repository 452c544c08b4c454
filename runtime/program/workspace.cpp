#include "runtime/program/workspace.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace tkw::program {
namespace {

/// The best fit among the gaps that earlier temps have left, else the end.
class Heap {
 public:
  int64_t size() const { return size_; }

  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    const bool ends_in_gap = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
    if (best == gaps_.end() && ends_in_gap) --best;
    const auto [offset, room] = best != gaps_.end() ? *best : std::pair<const int64_t, int64_t>(size_, 0);
    gaps_.erase(offset);
    if (room > bytes) gaps_[offset + bytes] = room - bytes;
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    auto before = gaps_.lower_bound(offset);
    if (before != gaps_.begin() && (--before)->first + before->second == offset) {
      before->second += bytes;
    } else {
      gaps_[offset] = bytes;
    }
  }

 private:
  std::map<int64_t, int64_t> gaps_;  ///< Their sizes, by offset.
  int64_t size_ = 0;
};

/// Steps that run side by side count as one.
void find_lifetimes(Plan& plan) {
  const auto count = static_cast<int>(plan.steps.size());
  for (int first = 0, end = 0; first < count; first = end) {
    for (end = first + 1; end < count && plan.steps[end].neighbourhood.is_beside != 0;) ++end;
    for (const Step& step : std::span(plan.steps).subspan(first, end - first)) {
      for (const Argument& argument : step.binding.arguments) {
        const auto* view = std::get_if<TensorView>(&argument);
        const std::optional<int> temp = view != nullptr ? plan.expansion.temp_of(*view) : std::nullopt;
        if (!temp) continue;
        Placement& placement = plan.placements[*temp];
        if (placement.first_step < 0) placement.first_step = first;
        placement.last_step = end - 1;
      }
    }
  }
}

}  // namespace

void lay_out_workspace(Plan& plan) {
  const std::vector<Allocation>& temps = plan.expansion.temps;
  plan.placements.assign(temps.size(), {});
  find_lifetimes(plan);

  std::vector<int> order(temps.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int temp) { return plan.placements[temp].first_step < 0 || temps[temp].bytes == 0; });
  std::ranges::sort(order, {},
                    [&](int temp) { return std::tuple(plan.placements[temp].first_step, -temps[temp].bytes, temp); });
  Heap heap;
  std::multimap<int, int> live;  // By last step.
  for (const int temp : order) {
    Placement& placement = plan.placements[temp];
    for (; !live.empty() && live.begin()->first < placement.first_step; live.erase(live.begin()))
      heap.give_back(plan.placements[live.begin()->second].offset, temps[live.begin()->second].bytes);
    placement.offset = heap.take(temps[temp].bytes);
    live.emplace(placement.last_step, temp);
  }
  plan.workspace_bytes = heap.size();
}

}  // namespace tkw::program
