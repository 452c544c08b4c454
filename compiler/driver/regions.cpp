#include "compiler/driver/regions.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "compiler/analysis/batch.h"
#include "compiler/cost/shape.h"
#include "runtime/module/error.h"

namespace tkw {
namespace {

using Kind = Formula::Kind;

/// As a balanced tree, since a manifest limits the depth of formulas.
Formula joined(Kind kind, std::span<const Formula> conditions) {
  const Formula identity = Formula::integer(kind == Kind::And ? 1 : 0);
  if (conditions.size() <= 1) return conditions.empty() ? identity : conditions[0];
  Formula left = joined(kind, conditions.first(conditions.size() / 2));
  Formula right = joined(kind, conditions.subspan(conditions.size() / 2));
  if (left == identity) return right;
  return right == identity ? left : Formula::apply(kind, {std::move(left), std::move(right)});
}

Formula compare(Kind kind, DimId dim, int64_t bound) {
  return Formula::apply(kind, {Formula::leaf(Kind::Extent, dim.index), Formula::integer(bound)});
}

/// The last extent that is nearer to `low` than to `high`.
int64_t between(int64_t low, int64_t high) {
  return std::max(low, static_cast<int64_t>(std::sqrt(static_cast<double>(low) * static_cast<double>(high))));
}

}  // namespace

std::vector<Region> regions_around(const ir::Kernel& kernel, const std::map<std::string, std::vector<int64_t>>& sizes) {
  std::vector<Region> regions = {{.extents = analysis::nominal_extents(kernel), .condition = all_of({})}};
  const DimSet batch = analysis::batch_dims(kernel);
  for (const auto& [name, given] : sizes) {
    const DimId dim = find_dim(kernel, name);
    const std::set<int64_t> extents(given.begin(), given.end());
    if (!dim || extents.empty() || batch.contains(dim)) continue;
    if (regions.size() * extents.size() > kMostCombinations)
      throw Error(fmt::format("the sizes make more than {} combinations", kMostCombinations));
    std::vector<Region> finer;
    for (const Region& region : regions) {
      for (auto at = extents.begin(); at != extents.end(); ++at) {
        std::vector<Formula> conditions = {region.condition};
        if (at != extents.begin()) conditions.push_back(compare(Kind::Gt, dim, between(*std::prev(at), *at)));
        if (std::next(at) != extents.end()) conditions.push_back(compare(Kind::Le, dim, between(*at, *std::next(at))));
        finer.emplace_back(Region{region.extents, all_of(conditions)}).extents[dim] = *at;
      }
    }
    regions = std::move(finer);
  }
  return regions;
}

std::optional<Region> region_of(const ir::Kernel& kernel, const Tuned& entry) {
  Region region{.extents = analysis::nominal_extents(kernel)};
  std::vector<Formula> conditions;
  for (const auto& [name, extent] : entry.extents) {
    const DimId dim = find_dim(kernel, name);
    if (!dim) return std::nullopt;
    region.extents[dim] = extent;
    const auto [least, most] = cost::class_of(extent, Tuned::kClassBits);
    conditions.push_back(all_of({compare(Kind::Ge, dim, least), compare(Kind::Le, dim, most)}));
  }
  region.condition = all_of(conditions);
  return region;
}

DimId find_dim(const ir::Kernel& kernel, std::string_view name) {
  for (const DimId dim : kernel.dims.ids()) {
    if (kernel[dim].name == name) return kernel.original(dim);
  }
  return {};
}

Formula any_of(const std::vector<Formula>& conditions) { return joined(Kind::Or, conditions); }
Formula all_of(const std::vector<Formula>& conditions) { return joined(Kind::And, conditions); }

}  // namespace tkw
