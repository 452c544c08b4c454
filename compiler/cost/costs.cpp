#include "compiler/cost/costs.h"

namespace tkw {
namespace {

constexpr Costs kHopper = [] {
  Costs costs;
#include "compiler/cost/fitted.inc"
  return costs;
}();

/// A card known only from its data sheet. It has Hopper's waits, and no power limit.
constexpr Costs from_data_sheet(int multiprocessors, int resident_waves, double hertz, int multiply_adds,
                                double cache_bytes, double memory_bytes_per_second) {
  Costs costs = kHopper;
  costs.is_fitted = false;
  costs.multiprocessors = multiprocessors;
  costs.resident_waves = resident_waves;
  costs.resident_blocks = resident_waves == 64 ? 32 : 16;
  costs.hertz = hertz;
  costs.sync_product_bits = multiply_adds * 16;
  costs.cache_bytes = cache_bytes / 2;
  costs.cache_bytes_per_second = multiprocessors * hertz * 50;
  costs.memory_bytes_per_second = memory_bytes_per_second;
  costs.tensor_power = costs.arithmetic_power = 0;
  return costs;
}

constexpr Costs kA100 = from_data_sheet(108, 64, 1.41e9, 1024, 40e6, 2.04e12);
constexpr Costs kA10 = from_data_sheet(72, 48, 1.7e9, 512, 6e6, 0.6e12);
constexpr Costs kL40 = from_data_sheet(142, 48, 2.5e9, 512, 96e6, 0.86e12);
constexpr Costs kRtx5090 = from_data_sheet(170, 48, 2.41e9, 256, 96e6, 1.79e12);
constexpr Costs kB200 = [] {
  // No rate is published for its `mma.sync`, which is taken to be an A100's.
  Costs costs = from_data_sheet(148, 64, 1.86e9, 1024, 126e6, 8e12);
  costs.group_product_bits = 4096 * 16;
  return costs;
}();

}  // namespace

const Costs& costs_of(const Target& target) {
  switch (target.capability) {
    case 80: return kA100;
    case 86: return kA10;
    case 89: return kL40;
    case 100: return kB200;
    case 120: return kRtx5090;
    default: return kHopper;
  }
}

}  // namespace tkw
