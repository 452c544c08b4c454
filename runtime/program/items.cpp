#include "runtime/program/items.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "runtime/program/views.h"

namespace tkw::program {
namespace {

/// Of the widest access of a thread.
constexpr int kVectorBytes = 16;
/// Workgroups are wasted on an item that gives each of them this many times less to do than their code was chosen for.
constexpr double kMostWaste = 16;

/// Of its lists' tensors.
double elements_of(const Signature& signature, const Binding& item) {
  double elements = 0;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    if (signature.parameters[i].is_list) elements += static_cast<double>(size_of(item.tensor(i)));
  }
  return elements;
}

bool has_aligned_rows(const TensorView& view) {
  if (view.rank == 0) return true;
  const auto is_aligned = [&](uint64_t stride) { return stride * storage_bytes(view.element) % kVectorBytes == 0; };
  return view.address % kVectorBytes == 0 && view.strides[view.rank - 1] == 1 &&
         std::ranges::all_of(std::span(view.strides).first(view.rank - 1), is_aligned);
}

/// The largest first. But the code of a misaligned item would also take the aligned ones, slowly, so those go before.
std::vector<const Binding*> in_order_of_choosing(const Signature& signature, std::span<const Stage> stages) {
  std::vector<std::tuple<bool, double, int>> ranks;
  std::vector<const Binding*> items;
  for (const Stage& stage : stages) {
    bool is_aligned = true;
    for (int i = 0; i < std::ssize(signature.parameters); ++i)
      is_aligned = is_aligned && (!signature.parameters[i].is_list || has_aligned_rows(stage.binding.tensor(i)));
    ranks.emplace_back(is_aligned, elements_of(signature, stage.binding), -stage.binding.item);
    items.push_back(&stage.binding);
  }
  std::ranges::sort(items, std::greater(), [&](const Binding* each) { return ranks[each->item]; });
  return items;
}

class Grouper {
 public:
  Grouper(const Compile& compile, const Signature& signature, const Device& device, Plan& plan)
      : compile_(compile), signature_(signature), device_(device), plan_(plan) {}

  void add(const Binding& item) {
    for (const Chosen& chosen : chosen_) {
      if (const Variant* variant = suitable_variant(chosen, item)) return add(item, chosen.step, *variant);
    }
    Step step = compile_(plan_.expansion.stages[item.item], plan_.expansion, device_).at(0);
    const Variant& variant = choose_variant(*step.code.kernel, item);
    add(item, step, variant);
    const int64_t clusters = std::max<int64_t>(item.evaluate_integer(variant.clusters), 1);
    chosen_.push_back({std::move(step), elements_of(signature_, item) / static_cast<double>(clusters)});
  }

 private:
  /// The code that an item chose.
  struct Chosen {
    Step step;
    double share = 0;  ///< The elements of that item for each cluster.
  };
  /// A step that may take more items.
  struct Group {
    size_t step = 0;
    int64_t blocks = 0;
  };

  const Variant* suitable_variant(const Chosen& chosen, const Binding& item) const {
    const KernelManifest& kernel = *chosen.step.code.kernel;
    // A derived cut may assume more than its source does.
    const auto holds = [&](const Formula& assumption) { return is_true(item.evaluate(assumption)); };
    const Variant* variant = find_variant(kernel, item);
    if (variant == nullptr || !std::ranges::all_of(kernel.signature.assumptions, holds)) return nullptr;
    const auto clusters = static_cast<double>(item.evaluate_integer(variant->clusters));
    return clusters <= 1 || kMostWaste * elements_of(signature_, item) >= clusters * chosen.share ? variant : nullptr;
  }

  void add(const Binding& item, const Step& chosen, const Variant& variant) {
    const int cluster_size = launch_shape(variant, item).cluster_size;
    // A launch refuses an item whose grid is too large by itself.
    const int64_t blocks = std::min(item.evaluate_integer(variant.clusters), kMostGridBlocks) * cluster_size;
    if (blocks == 0) return;
    std::optional<Group>& group = groups_[{&variant, cluster_size}];
    if (!group || std::ssize(plan_.steps[group->step].items) == variant.items ||
        group->blocks + blocks > kMostGridBlocks) {
      group = {.step = plan_.steps.size()};
      plan_.steps.push_back({.code = chosen.code, .binding = item, .first_stage = item.item, .kernel = chosen.kernel});
    }
    group->blocks += blocks;
    plan_.steps[group->step].items.push_back(item);
  }

  const Compile& compile_;
  const Signature& signature_;
  const Device& device_;
  Plan& plan_;
  std::vector<Chosen> chosen_;
  std::map<std::pair<const Variant*, int>, std::optional<Group>> groups_;  ///< By the size of their clusters too.
};

}  // namespace

Plan plan_items(const Compile& compile, const Signature& signature, const Device& device, std::vector<Binding> items) {
  if (!signature.has_lists()) return make_plan(compile, device, std::move(items.at(0)));
  Plan plan;
  for (Binding& item : items) plan.expansion.stages.push_back({.binding = std::move(item)});
  Grouper grouper(compile, signature, device, plan);
  for (const Binding* item : in_order_of_choosing(signature, plan.expansion.stages)) grouper.add(*item);
  return plan;
}

const Binding& largest_item(const Signature& signature, std::span<const Binding> items) {
  return *std::ranges::max_element(items, {}, [&](const Binding& item) { return elements_of(signature, item); });
}

}  // namespace tkw::program
