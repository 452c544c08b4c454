#pragma once

#include <map>
#include <span>

#include "runtime/sim/machine/global_memory.h"
#include "runtime/sim/machine/tensor_memory.h"
#include "runtime/sim/machine/warp.h"
#include "runtime/sim/machine/warpgroup.h"
#include "runtime/sim/simulator.h"

namespace tkw::sim {

/// What all the clusters of a launch share.
struct Launch {
  const Kernel& kernel;
  const ModuleData& data;
  LaunchShape shape;
  uint32_t blocks;
  uint64_t seed;
  std::vector<std::byte> parameters;
  std::function<void(std::string_view)> print;
  GlobalMemory global;
  Releases releases;

  int warps_per_block() const { return (shape.threads + kLanes - 1) / kLanes; }
};

/// One of a block's barriers, for `bar.sync` and its kin.
struct NamedBarrier {
  uint32_t expected = 0;  ///< Threads, or zero for all that have not exited.
  uint32_t arrived = 0;   ///< A warp counts as 32, however many of its lanes are alive.
  uint32_t votes = 0;
  uint32_t voters = 0;
  Access first_arrival;
  std::vector<Warp*> waiting;
  Clock clock;
};

struct Mbarrier {
  uint32_t address = 0;
  Agent agent = kNoAgent;  ///< Of the copies that signal it.
  uint32_t first_epoch = 1;
  Access initialisation;
  int64_t count = 0;
  int64_t pending = 0;
  int64_t bytes = 0;  ///< Expected less completed.
  uint32_t phase = 0;
  int copies_in_flight = 0;
  Access last_copy;
  Clock arriving;
  Clock completed;

  uint32_t epoch() const { return first_epoch + phase; }
};

struct SharedGranule {
  History history;
  uint16_t initialised = 0;
  uint16_t allocation = 0;  ///< The bytes that still hold what `tcgen05.alloc` wrote.
};

struct Block {
  uint32_t index = 0;  ///< In the grid.
  int rank = 0;        ///< In the cluster.
  std::span<Warp> warps;
  std::vector<Warpgroup> warpgroups;  ///< If the kernel uses `wgmma`.
  int live_warps = 0;
  int free_registers = 0;  ///< Per lane, given up by `setmaxnreg`.

  std::vector<std::byte> shared;
  std::vector<SharedGranule> granules;
  TensorMemory tensor_memory;  ///< If the kernel uses it.
  std::array<NamedBarrier, 16> barriers;
  std::map<uint32_t, Mbarrier> mbarriers;
  /// Each agent's latest access to `shared` that the block must outlive: those of peers, and asynchronous ones.
  std::map<Agent, Access> visits;

  /// Releases the warps at `barrier` if no more are due.
  void settle(NamedBarrier& barrier);
};

struct ClusterBarrier {
  uint64_t phase = 0;
  Clock arriving;
  Clock completed;
};

/// SplitMix64. The standard distributions differ between libraries, and a seed must mean the same everywhere.
class Random {
 public:
  explicit Random(uint64_t seed = 0) : state_(seed) {}

  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  uint32_t below(uint32_t limit) { return static_cast<uint32_t>((next() >> 32) * limit >> 32); }

 private:
  uint64_t state_;
};

/// The blocks of one cluster and their schedule. It is reused for one cluster of the grid after another.
struct Cluster {
  explicit Cluster(Launch& launch);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  const Kernel& kernel() const { return launch.kernel; }

  void start(uint32_t cluster_index);
  bool finished() const { return live_warps == 0; }
  /// Runs one warp for a while, or completes one asynchronous operation.
  void advance();

  /// Lets every blocked path try again.
  void wake() { ++version; }
  /// Leaves the active path of `warp` at its instruction until the next `wake`. `reason` is called only in a deadlock.
  template <typename Reason>
  void block(Warp& warp, Reason reason) {
    warp.active.blocked_at = version;
    if (explanation != nullptr) *explanation = reason();
  }
  /// Runs `completion` some time later, and no earlier than those deferred till `earliest`. Returns when.
  uint64_t defer(std::function<void()> completion, uint64_t earliest = 0);
  /// The blocks that a `tcgen05` instruction of `warp` is for: its own, or its pair.
  std::span<Block> group_of(const Warp& warp, int size) {
    return std::span(blocks).subspan(warp.block->rank & -size, size);
  }
  Agent new_agent(const Warp& user);
  /// Releases the warps at the cluster's barrier if no more are due.
  void settle_barrier();
  void retire(Warp& warp);

  Launch& launch;
  uint32_t index = 0;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  ClusterBarrier barrier;
  Statistics statistics;

  int live_warps = 0;
  Agent agents = 0;
  uint64_t version = 1;
  uint64_t now = 0;  ///< Counts calls of `advance`.
  Random random;
  std::vector<uint32_t> speeds;  ///< By warp: the most instructions that it runs at a time.
  std::multimap<uint64_t, std::function<void()>> deferred;
  std::string* explanation = nullptr;
};

}  // namespace tkw::sim
