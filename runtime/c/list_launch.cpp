#include "runtime/c/list_launch.h"

#include <algorithm>
#include <optional>
#include <variant>

namespace tkw::api {
namespace {

bool has_only_scalars(const Formula& formula) {
  if (formula.is_leaf()) return formula.kind == Formula::Kind::Constant || formula.kind == Formula::Kind::Scalar;
  return std::ranges::all_of(formula.operands, has_only_scalars);
}

}  // namespace

ListLaunch::ListLaunch(const program::Plan& plan, const std::shared_ptr<Device>& device)
    : launches_(plan.launches(device, 0)), text_(plan.text()) {
  for (const program::Step& step : plan.steps) fix_scalars_of(step);
}

void ListLaunch::fix_scalars_of(const program::Step& step) {
  const auto fix = [&](const Formula& formula) {
    substitute(formula, [&](const Formula& leaf) {
      if (leaf.kind == Formula::Kind::Scalar) fixed_[leaf.index] = step.binding.scalar(leaf.index);
      return std::optional<Formula>();
    });
  };
  for (const Dimension& dim : step.signature().dims) {
    if (dim.extent) fix(*dim.extent);
  }
  // One of scalars alone holds for every item if it does for any.
  for (const Formula& assumption : step.signature().assumptions) {
    if (!has_only_scalars(assumption)) fix(assumption);
  }
  for (const Variant& variant : step.code.kernel->variants) {
    std::ranges::for_each(variant.conditions, fix);
    fix(variant.clusters);
    fix(variant.cluster_size);
    for (const EntryArgument& argument : variant.arguments) {
      if (const auto* computed = std::get_if<FormulaArgument>(&argument)) fix(computed->formula);
    }
  }
}

bool ListLaunch::serves(const Binding& item) const {
  // If there is nothing to launch, a scalar may be the reason.
  return !launches_.empty() &&
         std::ranges::all_of(fixed_, [&](const auto& entry) { return item.scalar(entry.first) == entry.second; });
}

void ListLaunch::run(const Binding& item, void* stream) const {
  for (const Launch& launch : launches_) launch.run_with_scalars(item, stream);
}

}  // namespace tkw::api
