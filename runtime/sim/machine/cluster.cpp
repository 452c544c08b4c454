#include "runtime/sim/machine/cluster.h"

#include <algorithm>

#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

constexpr int kRegistersPerBlock = 65536;
constexpr uint32_t kUnwrittenRegister = 0x7fdead7f;  // A NaN, and far out of bounds as an index.

/// What ptxas gives each thread of a kernel that uses `setmaxnreg`: as many as it may, up to the most that any asks
/// for.
int entry_register_count(const Launch& launch) {
  const Entry& entry = *launch.kernel.entry;
  const int fitting = kRegistersPerBlock / entry.min_blocks / (launch.warps_per_block() * kLanes) / 8 * 8;
  return std::min(entry.max_registers != 0 ? (entry.max_registers + 7) / 8 * 8 : fitting, launch.kernel.most_registers);
}

void allocate(Warp& warp, const Kernel& kernel) {
  Row unwritten;
  unwritten.fill(kUnwrittenRegister);
  warp.rows.assign(kernel.row_names.size(), unwritten);
  for (const auto [row, value, shared_address] : kernel.literals) {
    warp.rows[row].fill(shared_address ? value + (warp.block->rank << kRankShift) : value);
  }
  warp.local.resize(size_t{kernel.local_bytes} * kLanes);
}

void restart(Warp& warp, const Launch& launch) {
  static_cast<WarpState&>(warp) = {};
  warp.cluster_index = warp.cluster->index;
  warp.alive = warp.active.lanes = static_cast<Mask>(low_bits(launch.shape.threads - warp.index * kLanes));
  warp.register_count = entry_register_count(launch);
  warp.clock.clear();
  warp.at_fence.clear();
  warp.unfenced.clear();
  warp.tensor_view.clear();
  if (launch.kernel.uses_wgmma) warp.register_states.assign(warp.rows.size(), {});
  for (const auto [row, value] : launch.kernel.specials) {
    for (int lane = 0; lane < kLanes; ++lane) warp.rows[row][lane] = value(warp, lane);
  }
}

void restart(Block& block, uint32_t index, const Kernel& kernel) {
  block.index = index;
  block.live_warps = static_cast<int>(block.warps.size());
  block.free_registers = 0;
  if (kernel.uses_wgmma) block.warpgroups.assign((block.warps.size() - 1) / Warpgroup::kWarps + 1, {});
  for (SharedGranule& granule : block.granules) {
    granule.history.clear();
    granule.initialised = granule.allocation = 0;
  }
  if (kernel.tensor_blocks > 0) block.tensor_memory.restart();
  block.barriers = {};
  block.mbarriers.clear();
  block.visits.clear();
}

/// A block's shared memory goes with its last warp, so some warp must have seen the end of each visit to it.
void check_outlives_visits(const Block& block, const Warp& last) {
  for (const auto& [agent, visit] : block.visits) {
    const Access& access = visit;
    if (std::ranges::any_of(block.warps, [&](const Warp& warp) {
          return warp.is_after(access, kAllLanes) || access.covered_by(warp.clock.executed);
        })) {
      continue;
    }
    Report(last, access.asynchronous ? FaultKind::InFlight : FaultKind::Race,
           text("block {} exits while {} may still access its shared memory", block.index,
                access.asynchronous ? "an asynchronous operation" : "another block of the cluster"))
        .here("last exit", last.active.lanes)
        .site("access", access)
        .note(access.asynchronous ? "some thread of the block must wait for the operation before it exits"
                                  : "the block must wait for the access, as at a cluster barrier, before it exits")
        .raise();
  }
}

}  // namespace

void Block::settle(NamedBarrier& barrier) {
  const uint32_t expected = barrier.expected != 0 ? barrier.expected : live_warps * kLanes;
  if (barrier.arrived == 0 || barrier.arrived < expected) return;
  for (Warp* warp : barrier.waiting) {
    warp->clock.join(barrier.clock);
    warp->at_barrier = Warp::AtBarrier::Released;
    warp->barrier_votes = barrier.votes;
    warp->barrier_voters = barrier.voters;
  }
  barrier.arrived = barrier.votes = barrier.voters = 0;
  barrier.waiting.clear();
  barrier.clock.clear();
  warps.front().cluster->wake();
}

Cluster::Cluster(Launch& launch)
    : launch(launch),
      blocks(launch.shape.cluster_size),
      warps(blocks.size() * launch.warps_per_block()),
      speeds(warps.size()) {
  const size_t per_block = launch.warps_per_block();
  for (size_t rank = 0; rank < blocks.size(); ++rank) {
    Block& block = blocks[rank];
    block.rank = static_cast<int>(rank);
    block.warps = std::span(warps).subspan(rank * per_block, per_block);
    block.shared.resize(kernel().dynamic_shared_address + launch.shape.shared_bytes);
    block.granules.resize((block.shared.size() + kGranuleBytes - 1) / kGranuleBytes);
  }
  for (size_t i = 0; i < warps.size(); ++i) {
    warps[i].cluster = this;
    warps[i].block = &blocks[i / per_block];
    warps[i].index = static_cast<int>(i % per_block);
    warps[i].agent = static_cast<Agent>(i);
    allocate(warps[i], kernel());
  }
}

void Cluster::start(uint32_t cluster_index) {
  index = cluster_index;
  live_warps = static_cast<int>(warps.size());
  agents = static_cast<Agent>(warps.size());
  now = 0;
  barrier = {};
  deferred.clear();
  random = Random(Random(launch.seed).next() ^ Random(~uint64_t{index}).next());
  for (uint32_t& speed : speeds) speed = 16 << random.below(7);
  for (Block& block : blocks) restart(block, index * launch.shape.cluster_size + block.rank, kernel());
  for (Warp& warp : warps) restart(warp, launch);
  statistics.blocks += blocks.size();
}

uint64_t Cluster::defer(std::function<void()> completion, uint64_t earliest) {
  const uint64_t time = std::max(now + random.below(1U << random.below(10)), earliest);
  deferred.emplace(time, std::move(completion));
  return time;
}

Agent Cluster::new_agent(const Warp& user) {
  if (agents == kNoAgent) fail(user, user.active.lanes, FaultKind::Unsupported, "the cluster has too many mbarriers");
  return agents++;
}

void Cluster::settle_barrier() {
  const auto is_due = [&](const Warp& warp) { return warp.alive != 0 && warp.cluster_arrivals == barrier.phase; };
  if (std::ranges::any_of(warps, is_due)) return;
  ++barrier.phase;
  barrier.completed = barrier.arriving;
  wake();
}

void Cluster::retire(Warp& warp) {
  --live_warps;
  Block& block = *warp.block;
  if (kernel().uses_wgmma) block.warpgroups[warp.index / Warpgroup::kWarps].leave(warp);
  if (--block.live_warps == 0) {
    check_outlives_visits(block, warp);
    block.tensor_memory.check_all_freed(warp);
  }
  for (NamedBarrier& named : block.barriers) block.settle(named);
  if (blocks.size() > 1) warp.release(kAllLanes, barrier.arriving.executed);
  settle_barrier();
}

}  // namespace tkw::sim
