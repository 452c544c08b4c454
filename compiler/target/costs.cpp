#include "compiler/target/costs.h"

namespace tkw {
namespace {

/// Fitted to timings of GEMMs, attention and row kernels on an H100 SXM.
constexpr Costs kHopper = {
    .multiprocessors = 132,
    .hertz = 1.98e9,
    .group_product_bits = 2048 * 16,
    .sync_product_bits = 1280 * 16,
    .fetched_bytes = 157,
    .requested_bytes = 91,
    .first_slot_bytes = 221,
    .warmed_bytes = 1020,
    .stored_bytes = 31.5,
    .filled_byte = 0.895,
    .straddled_request = 0.205,
    .split_request = 1.5,
    .cache_bytes = 24e6,
    .cache_bytes_per_second = 9.38e12,
    .straddled_line = 0.179,
    .split_sector = 0.661,
    .multicast_byte = 0.0899,
    .filled_cache_byte = 1.69,
    .crowding = 1.32,
    .cluster_crowding = 1.65,
    .refetched = 0.537,
    .memory_bytes_per_second = 3.17e12,
    .launch_seconds = 6.79e-7,
    .instruction_cycles = 0.782,
    .special_cycles = 26.1,
    .load_cycles = 1990,
    .ring_cycles = 1830,
    .first_slot_cycles = 529,
    .cold_cycles = 1050,
    .warmed_reach = 1.86,
    .late_warming = 3.56,
    .held_slot = 0.384,
    .barrier_cycles = 40,
    .drain_cycles = 67.7,
    .slot_cycles = 23.7,
    .cluster_slot_cycles = 14,
    .block_cycles = 553,
    .cluster_cycles = 25.1,
    .end_cycles = 447,
    .trail_cycles = 339,
    .early_start = 0.0884,
    .exposed = 1.24,
    .exposed_by_overlap = 0.715,
    .exposed_copy_out = 0.988,
    .tensor_power = 1,
    .arithmetic_power = 0.462,
    .shared_power = 0.0531,
    .cache_power = 0.0441,
    .memory_power = 0.485,
    .idle_relief = 0.3,
    .sharpness = 8,
};

/// A card known only from its data sheet. It has Hopper's waits, and no power limit.
constexpr Costs from_data_sheet(int multiprocessors, int resident_waves, double hertz, int multiply_adds,
                                double cache_bytes, double memory_bytes_per_second) {
  Costs costs = kHopper;
  costs.multiprocessors = multiprocessors;
  costs.resident_waves = resident_waves;
  costs.resident_blocks = resident_waves == 64 ? 32 : 16;
  costs.hertz = hertz;
  costs.early_start = 1;
  costs.sync_product_bits = multiply_adds * 16;
  costs.cache_bytes = cache_bytes / 2;
  costs.cache_bytes_per_second = multiprocessors * hertz * 50;
  costs.memory_bytes_per_second = memory_bytes_per_second;
  costs.tensor_power = costs.arithmetic_power = costs.shared_power = costs.cache_power = costs.memory_power = 0;
  return costs;
}

constexpr Costs kA100 = from_data_sheet(108, 64, 1.41e9, 1024, 40e6, 2.04e12);
constexpr Costs kA10 = from_data_sheet(72, 48, 1.7e9, 512, 6e6, 0.6e12);
constexpr Costs kL40 = from_data_sheet(142, 48, 2.5e9, 512, 96e6, 0.86e12);

}  // namespace

const Costs& costs_of(const Target& target) {
  switch (target.capability) {
    case 80: return kA100;
    case 86: return kA10;
    case 89: return kL40;
    default: return kHopper;
  }
}

}  // namespace tkw
