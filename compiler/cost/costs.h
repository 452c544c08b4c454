#pragma once

#include "compiler/target/target.h"

namespace tkw {

/// Two waves for each scheduler hide each other's stalls, and more only leave each fewer registers.
inline constexpr int kUsualWaves = 8;

/// How fast a GPU of one generation is. Cycles are those of a multiprocessor. The defaults are for an H100 SXM.
struct Costs {
  // These are given. Passes read no others, so a new fit cannot change the code that was timed.

  bool is_fitted = true;  ///< To timings of such a GPU. Otherwise its rates are a data sheet's.
  int multiprocessors = 132;
  int resident_waves = 64;   ///< That a multiprocessor holds at once.
  int resident_blocks = 32;  ///< Likewise.
  double hertz = 1.98e9;
  double cache_bytes = 24e6;  ///< That stay in the L2 while others stream through it.
  double barrier_cycles = 150;

  // What a multiprocessor does in a cycle.
  double group_product_bits = 2048 * 16;  ///< Multiply-adds by `wgmma`, times the bits of an operand.
  double sync_product_bits = 1280 * 16;   ///< The same by `mma.sync`.
  double instructions = 4;                ///< For whole waves.
  double special_instructions = 0.5;
  double shared_bytes = 128;

  // `tools/costs` fits the rest together, so each means little alone. Their defaults are the fit's priors.

  double requested_bytes = 128;  ///< That a multiprocessor asks the L2 for in a cycle. Multicast delivers more.
  double stored_bytes = 16;      ///< That it writes there.
  double cache_bytes_per_second = 10e12;
  double memory_bytes_per_second = 3e12;
  double piece_bytes = 8;  ///< What each piece of a row costs global memory beyond its own.
  double launch_seconds = 1e-6;

  // What counts as a requested byte.
  double split_byte = 1;        ///< More for each that `Tally::Traffic::split` counts.
  double filled_byte = 2;       ///< One that is out of bounds.
  double multicast_byte = 0.2;  ///< One that another block fetched.
  /// Neighbouring multiprocessors share a path to the L2, and a few clusters are not spread evenly over those. They get
  /// the share of this many times as many.
  double cluster_crowding = 1.3;

  // Waits, in cycles.
  double special_cycles = 20;      ///< Of a wave, for a special function.
  double load_cycles = 1200;       ///< From a request for global memory to the data.
  double ring_cycles = 1500;       ///< From the release of a slot until it is full again.
  double held_slot = 0.5;          ///< The part of a step for which a product in flight holds back the previous slot.
  double slot_cycles = 100;        ///< To take a slot of a channel and release it.
  double drain_cycles = 80;        ///< To restart the tensor cores after a wave has waited for all its products.
  double block_cycles = 400;       ///< To start a block.
  double first_slot_cycles = 700;  ///< From then until its first slot is full.
  double cold_cycles = 1000;       ///< More for that if nothing was warmed.
  double warmed_reach = 1.5;       ///< That falls off exponentially at this rate with the part of the tensors that was,
  double late_warming = 4;         ///< times this if the block had no room beside the previous launch.
  double dispatch_cycles = 150;    ///< Between the starts of two blocks on a multiprocessor.
  double end_cycles = 200;         ///< To end a block that is not persistent.
  double trail_cycles = 200;       ///< For each workgroup whose result goes out during the next.

  double exposed = 0.5;           ///< In a loop, the part of the shorter of products and other work that is not hidden.
  double exposed_sync = 0.7;      ///< The further part of its time for which `mma.sync` holds up its wave.
  double exposed_copy_out = 0.5;  ///< The part of an asynchronous store's time for which its block waits.
  double exposed_steps = 0.7;     ///< What a block's further steps add to a round, as a part of their proportion.

  // A GPU at its power limit lowers its clock. These are the seconds of its whole budget that one second of each
  // resource at its peak uses up.
  double tensor_power = 0.8;
  double arithmetic_power = 1;

  /// What goes on side by side adds up as a p-norm with this exponent: near ties, each gets in the other's way.
  double sharpness = 4;
};

const Costs& costs_of(const Target& target);

}  // namespace tkw
