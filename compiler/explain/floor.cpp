#include "compiler/explain/floor.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

using cost::Count;

constexpr double kSecondsOfAnyLaunch = 3e-6;

/// For one run of an operation, without padding, addresses, masks or conversions.
double least_instructions(const Kernel& kernel, const Op& op) {
  if (op.results.size() != 1 || !is_float(kernel.type(op.result()).element)) return 0;
  double elements = 1;
  for (const DimId dim : span_of(kernel, op)) {
    // Those that passes add hold the partial results of threads.
    if (!kernel[dim].name.starts_with('_')) elements *= std::max(kernel[dim].size, 1);
  }
  const double waves = elements / kLanes / kernel.team.blocks;
  switch (op.code) {
    case Opcode::Convert:
    case Opcode::Select:
    case Opcode::Uniform: return 0;
    case Opcode::Add:
    case Opcode::Sub:
    case Opcode::Mul:
    case Opcode::Reduce:
    case Opcode::Partial: return waves / 2;
    case Opcode::Mma: return op.attributes.product.shape.family == MmaFamily::Fma ? waves : 0;
    default: return is_elementwise(op.code) ? waves : 0;
  }
}

}  // namespace

bool Floor::is_far_below(double estimate) const { return estimate > (far * seconds) + kSecondsOfAnyLaunch; }

std::string Floor::distance_text(double estimate) const {
  if (seconds < kSecondsOfAnyLaunch && !is_far_below(estimate)) return "little more than the time of any launch";
  if (100 * seconds < kSecondsOfAnyLaunch) return time_text(estimate) + " for next to no data";
  return fmt::format("{:.1f} times the {} {}", estimate / seconds, time_text(seconds), source);
}

Floor floor_of(const Kernel& kernel, const Target& target, const cost::Tally& tally,
               const std::map<OpId, cost::Work>& work) {
  const Costs& costs = costs_of(target);
  double bytes = 0;
  for (const cost::Tally::Traffic& traffic : tally.traffic) bytes += least_bytes(tally, traffic);
  double products = 0;
  double instructions = 0;
  for (const auto& [id, all_runs] : work) {
    products += cost::Busy(all_runs, costs).tensor;
    const double one_run = cost::work_of(kernel, target, kernel[id])[Count::Instructions];
    if (one_run > 0) instructions += all_runs[Count::Instructions] / one_run * least_instructions(kernel, kernel[id]);
  }
  const double cycle = tally.blocks / (costs.multiprocessors * costs.hertz);
  // The peaks of arithmetic are for a clock that a busy GPU cannot hold, so good kernels stay further from those.
  return std::ranges::max(
      {Floor{tally.blocks * bytes / costs.memory_bytes_per_second, "of moving each tensor once", 1.35},
       Floor{cycle * products, "of its products at the tensor cores' peak", 2},
       Floor{cycle * instructions / costs.instructions, "of its arithmetic at the peak rate", 2}},
      {}, &Floor::seconds);
}

double least_bytes(const cost::Tally& tally, const cost::Tally::Traffic& traffic) {
  return std::min(traffic.requested, traffic.footprint / std::max(tally.blocks, 1.0));
}

}  // namespace tkw::explain
