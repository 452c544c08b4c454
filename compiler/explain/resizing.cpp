#include "compiler/explain/resizing.h"

#include <fmt/format.h>

#include <bit>

#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

constexpr size_t kMostDims = 4;
constexpr double kMarginForSeveral = 1.1;

}  // namespace

std::vector<Resized> Resizer::scaled_by(std::initializer_list<double> factors) const {
  std::vector<DimId> cut;
  for (const DimId id : job_.kernel->dims.ids()) {
    const Dim& dim = (*job_.kernel)[id];
    if ((dim.split_by || dim.step_by) && plan_.kernel[id].size > 0 && cut.size() < kMostDims) cut.push_back(id);
  }
  std::vector<Resized> all;
  for (const double factor : factors) {
    const auto attempt = [&](const std::vector<DimId>& dims) {
      if (std::optional<Resized> resized = with(dims, factor)) all.push_back(std::move(*resized));
    };
    for (const DimId dim : cut) attempt({dim});
    if (cut.size() > 1) attempt(cut);
  }
  sort_by(all,
          [](const Resized& each) { return each.plan.estimate.seconds * (each.changes > 1 ? kMarginForSeveral : 1); });
  return all;
}

std::optional<Resized> Resizer::with(const std::vector<DimId>& dims, double factor) const {
  Kernel kernel = *job_.kernel;
  for (const SymbolId id : kernel.symbols.ids()) kernel.symbols[id].domain = {plan_.known.symbols()[id.index]};
  std::vector<std::string> constraints;
  for (const DimId id : dims) {
    const auto size = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(plan_.kernel[id].size * factor)));
    if (size < 1 || (factor > 1 && plan_.kernel[id].size >= plan_.extents[id.index])) return std::nullopt;
    Dim& dim = kernel[id];
    (dim.step_by ? dim.step_by : dim.split_by) = Formula::integer(size);
    constraints.push_back(fmt::format("`{} {} by {}`", dim.step_by ? "tile" : "workgroup", dim.name, size));
  }
  KernelJob job = job_;
  job.kernel = &kernel;
  job.variants.resize(1);
  job.choice.reset();
  CodeOptions options = options_;
  options.tuning = nullptr;
  try {
    solve::Plan plan = std::move(plans_of(job, *find_target(options.target), options).front());
    if (plan.concession || plan.extents != plan_.extents) return std::nullopt;
    return Resized{joined(constraints, " and "), dims.size(), std::move(plan)};
  } catch (const passes::Refusal&) {
    return std::nullopt;
  }
}

}  // namespace tkw::explain
