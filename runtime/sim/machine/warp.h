#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runtime/sim/machine/clock.h"
#include "runtime/sim/machine/kernel.h"

namespace tkw::sim {

struct Block;
struct Cluster;

inline constexpr uint32_t kNoPc = UINT32_MAX;

/// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t pc = 0;
  Mask lanes = 0;
  uint64_t blocked_at = 0;       ///< It cannot run while this is the cluster's `version`.
  uint32_t failed_poll = kNoPc;  ///< The mbarrier test that it last ran, if that failed.
};

/// A warp's asynchronous operations of one kind, which each lane commits in groups and waits for in order.
struct Engine {
  Agent agent = kNoAgent;  ///< Given at first use.
  uint32_t epoch = 1;
  std::vector<Stamp> groups;  ///< Committed and not yet waited for, oldest first.

  void commit(Mask lanes) { groups.push_back({epoch++, lanes}); }
  /// Waits for all but each lane's `allowed` newest groups, and returns what that completes.
  Stamp wait(Mask lanes, uint64_t allowed);
};

/// What `wgmma` needs to know of a register.
struct RegisterState {
  uint32_t group = 0;  ///< The last group that used it, which owns it until that is waited for.
  uint32_t owner_pc = 0;
  bool accumulates = false;  ///< That group writes it.
  uint32_t fences = 0;       ///< How many `wgmma.fence`s came before its last ordinary write.
  uint32_t writer_pc = 0;
};

/// The part of a warp that starts afresh with each block.
struct WarpState {
  uint32_t cluster_index = 0;
  Path active;
  std::vector<Path> parked;
  Mask alive = 0;
  uint32_t divergent_steps = 0;

  uint32_t epoch = 1;
  uint32_t fence_time = 0;  ///< The release that its last fence published.

  Engine copies;                   ///< `cp.async`.
  uint64_t last_copy_arrival = 0;  ///< When its last `cp.async.mbarrier.arrive` takes effect.
  Engine bulk_reads;
  Engine bulk_writes;
  Engine products;         ///< `wgmma`.
  Engine tensor_products;  ///< `tcgen05.mma` and `tcgen05.cp`.
  Engine tensor_loads;
  Engine tensor_stores;
  uint64_t last_commit = 0;  ///< When its last `tcgen05.commit` takes effect.
  uint32_t wgmma_fences = 0;
  uint32_t wgmma_issued = 0;  ///< The newest group with a `wgmma` in it.
  uint32_t wgmma_complete = 0;

  enum class AtBarrier : uint8_t { No, Waiting, Released };
  AtBarrier at_barrier = AtBarrier::No;
  uint32_t barrier_votes = 0;  ///< The results of a `bar.red` that released it.
  uint32_t barrier_voters = 0;
  uint64_t cluster_arrivals = 0;
  uint64_t cluster_waits = 0;
  int register_count = 0;
  bool follows = false;  ///< It has waited for the stream's earlier kernels.
};

struct Warp : WarpState {
  Cluster* cluster = nullptr;
  Block* block = nullptr;
  int index = 0;    ///< Within the block.
  Agent agent = 0;  ///< Also its number within the cluster.

  std::vector<Row> rows;
  std::vector<RegisterState> register_states;  ///< By row, if the kernel uses `wgmma`.
  std::vector<std::byte> local;                ///< One lane's after another's.
  Clock clock;
  Clock at_fence;           ///< What its last fence released, which a relaxed arrival passes on.
  Clock unfenced;           ///< What its relaxed reads and waits saw, which a fence acquires.
  VectorClock tensor_view;  ///< `Clock::tensor_fenced`, as of its last `tcgen05.fence::after_thread_sync`.

  uint64_t get(Register reg, int lane) const {
    return rows[reg.row][lane] | (reg.bits == 64 ? uint64_t{rows[reg.row + 1][lane]} << 32 : 0);
  }
  /// Truncates `value` to the register.
  void set(Register reg, int lane, uint64_t value) {
    rows[reg.row][lane] = static_cast<uint32_t>(value & low_bits(reg.bits));
    if (reg.bits == 64) rows[reg.row + 1][lane] = static_cast<uint32_t>(value >> 32);
  }
  Mask predicate(Register reg) const { return reg.negated ? ~rows[reg.row][0] : rows[reg.row][0]; }
  void set_predicate(Register reg, Mask lanes, Mask value) {
    rows[reg.row][0] = (rows[reg.row][0] & ~lanes) | (value & lanes);
  }

  /// Every lane's value, extended by the sign of `type`.
  Values read(Register reg, Type type) const;
  void write(Register reg, Mask lanes, const Values& values);
  void write(Register reg, Mask lanes, const Row& values);
  /// The value of an operand that must be the same in all of `lanes`.
  uint64_t uniform(Register reg, Mask lanes) const;

  void jump(Mask lanes, uint32_t target);
  void exit(Mask lanes);

  /// An access by the current instruction.
  Access access(Mask lanes, Use use) const;
  /// One that `engine` carries out for it.
  Access access(Engine& engine, Mask lanes, Use use);
  /// Whether `earlier` happens before what `lanes` do now.
  bool is_after(const Access& earlier, Mask lanes) const {
    if (earlier.cluster == cluster_index && (earlier.covered_by(clock.seen) || is_own(earlier, lanes))) return true;
    return clock.horizon != 0 && has_acquired(earlier);
  }
  /// Waits for `engine` as `Engine::wait` does, and learns what that completes.
  Stamp wait_for(Engine& engine, Mask lanes, uint64_t allowed);
  /// Returns what `lanes`, and those that have exited, have done so far.
  Stamp close_epoch(Mask lanes) { return {epoch++, lanes | ~alive}; }
  /// Adds to `to` what `lanes` know and did. Their later accesses are not included.
  void release(Mask lanes, Clock& to);
  void release(Mask lanes, VectorClock& to);
  /// Orders the earlier accesses of `lanes` before the whole warp's later ones.
  void converge(Mask lanes) { clock.seen.join(agent, close_epoch(lanes)); }

 private:
  bool is_own(const Access& earlier, Mask lanes) const {
    return earlier.agent == agent && earlier.stamp.lanes == lanes && (lanes & (lanes - 1)) == 0;
  }
  bool has_acquired(const Access& earlier) const;
};

}  // namespace tkw::sim
