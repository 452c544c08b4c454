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
  double fetched_bytes = 0;  ///< From the L2.
  double stored_bytes = 0;   ///< To the L2.
  double filled_byte = 0;    ///< What a byte that is out of bounds adds to a copy, in fetched bytes.

  // The whole GPU.
  double cache_bytes = 0;  ///< That stay in the L2 while others stream through it.
  double cache_bytes_per_second = 0;
  double straddled_line = 0;  ///< What a request that runs into a further line adds, in whole lines.
  double multicast_byte = 0;  ///< What a byte that another block fetched costs the L2, in requested bytes.
  double lone_multicast = 0;  ///< What multicast adds to requests if the launch's clusters are of one block.
  double refetched = 0;       ///< The part of a large tensor's reuse between rounds that misses the L2.
  double memory_bytes_per_second = 0;
  double launch_seconds = 0;

  // Waits, in cycles.
  double instruction_cycles = 0;  ///< From one of a wave's instructions to its next.
  double special_cycles = 0;      ///< More for a special function.
  double load_cycles = 0;         ///< From a request for global memory to the data.
  double ring_cycles = 0;         ///< From the release of a slot until it is full again.
  double held_slot = 0;           ///< The part of a step for which a product in flight holds back the previous slot.
  double barrier_cycles = 0;
  double drain_cycles = 0;         ///< To restart the tensor cores after a wave has waited for all its products.
  double slot_cycles = 0;          ///< To take a slot of a channel and release it.
  double cluster_slot_cycles = 0;  ///< More for that in a cluster.
  double block_cycles = 0;         ///< To start a block.
  double cluster_cycles = 0;       ///< More for that, each time its cluster doubles.

  double exposed = 1;             ///< In a loop, the shorter of the products and the other work counts this many times,
  double exposed_by_overlap = 1;  ///< times this if products stay in flight under other work.
  double exposed_copy_out = 1;    ///< The part of an asynchronous store's time that its block waits.

  // A GPU at its power limit lowers its clock. These are the seconds of its whole budget that one second of each
  // resource at its peak uses up.
  double tensor_power = 0;
  double arithmetic_power = 0;
  double shared_power = 0;
  double cache_power = 0;
  double memory_power = 0;

  /// The bounds on a round add up as a p-norm with this exponent: near ties, each gets in the other's way.
  double sharpness = 8;
};

const Costs& costs_of(const Target& target);

}  // namespace tkw
