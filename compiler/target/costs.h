#pragma once

#include "compiler/target/target.h"

namespace tkw {

/// How fast a GPU of one generation is, for the solver's cost model. Cycles are those of a multiprocessor.
/// Apart from the peaks of the data sheet, the figures are fitted together, so each means little alone.
struct Costs {
  int multiprocessors = 0;
  int resident_waves = 64;   ///< That a multiprocessor holds at once.
  int resident_blocks = 32;  ///< Likewise.
  double hertz = 0;

  // What a multiprocessor does in a cycle.
  double group_product_bits = 0;  ///< Multiply-adds by `wgmma`, times the bits of an operand.
  double sync_product_bits = 0;   ///< The same by `mma.sync`.
  double instructions = 4;        ///< For whole waves.
  double special_instructions = 0.5;
  double shared_bytes = 128;
  double fetched_bytes = 0;      ///< From the L2.
  double requested_bytes = 0;    ///< That it asks the L2 for. Multicast delivers more.
  double first_slot_bytes = 0;   ///< While all start at once.
  double warmed_bytes = 0;       ///< That it asks the L2 to fetch.
  double stored_bytes = 0;       ///< To the L2.
  double filled_byte = 0;        ///< What one that is out of bounds counts as, in requested bytes.
  double straddled_request = 0;  ///< What a request that runs into a further line adds, in whole lines.
  double split_request = 0;      ///< More for that if the row starts within a sector.

  // The whole GPU.
  double cache_bytes = 0;  ///< That stay in the L2 while others stream through it.
  double cache_bytes_per_second = 0;
  double straddled_line = 0;     ///< As `straddled_request`, for the L2.
  double split_sector = 0;       ///< As `split_request`.
  double multicast_byte = 0;     ///< What a byte that another block fetched costs the L2, in requested bytes.
  double filled_cache_byte = 0;  ///< Likewise for one that is out of bounds.
  /// Neighbouring multiprocessors share a path to the L2, and a few blocks are not spread evenly over those. They get
  /// the share of this many times as many.
  double crowding = 1;
  double cluster_crowding = 1;  ///< The same for a launch in clusters.
  double refetched = 0;         ///< The part of a large tensor's reuse between rounds that misses the L2.
  double memory_bytes_per_second = 0;
  double launch_seconds = 0;

  // Waits, in cycles.
  double instruction_cycles = 0;  ///< From one of a wave's instructions to its next.
  double special_cycles = 0;      ///< More for a special function.
  double load_cycles = 0;         ///< From a request for global memory to the data.
  double ring_cycles = 0;         ///< From the release of a slot until it is full again.
  double first_slot_cycles = 0;   ///< From a block's start until its first slot is full.
  double cold_cycles = 0;         ///< More for that if nothing was warmed.
  double warmed_reach = 0;        ///< That falls off exponentially at this rate with the part of the tensors that was,
  double late_warming = 0;        ///< times this if the block had no room beside the previous launch.
  double held_slot = 0;           ///< The part of a step for which a product in flight holds back the previous slot.
  double barrier_cycles = 0;
  double drain_cycles = 0;         ///< To restart the tensor cores after a wave has waited for all its products.
  double slot_cycles = 0;          ///< To take a slot of a channel and release it.
  double cluster_slot_cycles = 0;  ///< More for that in a cluster.
  double block_cycles = 0;         ///< To start a block.
  double cluster_cycles = 0;       ///< More for that, each time its cluster doubles.
  double end_cycles = 0;           ///< To end a block that is not persistent.
  double trail_cycles = 0;         ///< For each workgroup whose result goes out during the next.
  double early_start = 1;  ///< The part of a block's start that is left if it had room beside the previous launch.

  double exposed = 1;             ///< In a loop, the shorter of the products and the other work counts this many times,
  double exposed_by_overlap = 1;  ///< times this if products stay in flight under other work.
  double exposed_copy_out = 1;    ///< How many times an asynchronous store's time its block waits.

  // A GPU at its power limit lowers its clock. These are the seconds of its whole budget that one second of each
  // resource at its peak uses up.
  double tensor_power = 0;
  double arithmetic_power = 0;
  double shared_power = 0;
  double cache_power = 0;
  double memory_power = 0;
  double idle_relief = 1;  ///< The clock gains this power of what idle multiprocessors save.

  /// The bounds on a round add up as a p-norm with this exponent: near ties, each gets in the other's way.
  double sharpness = 8;
};

const Costs& costs_of(const Target& target);

}  // namespace tkw
