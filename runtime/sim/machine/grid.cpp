#include "runtime/sim/machine/grid.h"

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <thread>

namespace tkw::sim {
namespace {

/// Up to this many clusters that communicate share one host thread, so that the seed decides the order of atomics.
constexpr uint32_t kMaxReproducibleClusters = 256;
constexpr int kAdvancesPerTurn = 16;
constexpr std::chrono::milliseconds kFirstProgress{1000};
constexpr std::chrono::milliseconds kProgressInterval{250};

/// Hands clusters to host threads in the grid's order.
class Grid {
 public:
  explicit Grid(Launch& launch)
      : launch_(launch), clusters_(launch.blocks / launch.shape.cluster_size), limit_(clusters_) {}

  Statistics run(const Options& options) {
    const uint32_t cores = options.threads > 0 ? options.threads : std::max(std::thread::hardware_concurrency(), 1U);
    const bool reproducible = launch_.kernel.communicates && clusters_ <= kMaxReproducibleClusters;
    const uint32_t threads = reproducible ? 1 : std::min(cores, clusters_);
    // Clusters that communicate may wait for each other, so the resident ones must all be running.
    const int per_thread = launch_.kernel.communicates && threads == 1 ? resident_clusters(launch_.shape) : 1;
    running_ = threads;
    {
      std::vector<std::jthread> workers;
      for (uint32_t i = 0; i < threads; ++i) workers.emplace_back([this, per_thread] { work(per_thread); });
      if (options.progress) show_progress(options);
    }
    if (fault_) std::rethrow_exception(fault_);
    return statistics_;
  }

 private:
  void work(int resident) {
    std::fesetenv(FE_DFL_ENV);  // The caller may flush subnormals or round differently.
    std::list<Cluster> clusters;
    uint32_t current = 0;
    try {
      for (uint32_t index = 0; resident-- > 0 && (index = next_++) < limit_;)
        clusters.emplace_back(launch_).start(index);
      while (!clusters.empty()) {
        clusters.remove_if([&](Cluster& cluster) {
          current = cluster.index;
          return !take_turn(cluster);
        });
      }
    } catch (...) {
      note_fault(current);
    }
    const std::lock_guard lock(mutex_);
    --running_;
    done_.notify_one();
  }

  /// Returns whether `cluster` has more to do, be it the next cluster of the grid.
  bool take_turn(Cluster& cluster) {
    const uint64_t before = cluster.statistics.instructions;
    for (int i = 0; i < kAdvancesPerTurn && !cluster.finished(); ++i) cluster.advance();
    instructions_ += cluster.statistics.instructions - before;
    if (!cluster.finished()) return cluster.index < limit_;
    ++finished_;
    if (const uint32_t index = next_++; index < limit_) {
      cluster.start(index);
      return true;
    }
    const std::lock_guard lock(mutex_);
    statistics_ += cluster.statistics;
    return false;
  }

  /// Earlier clusters run on, in case one fails too, unless they might be waiting for this one.
  void note_fault(uint32_t index) {
    const std::lock_guard lock(mutex_);
    if (fault_ && index >= limit_) return;
    fault_ = std::current_exception();
    limit_ = launch_.kernel.communicates ? 0 : index;
  }

  void show_progress(const Options& options) {
    const auto report = [&] {
      options.progress(uint64_t{finished_} * launch_.shape.cluster_size, launch_.blocks, instructions_);
    };
    const auto ended = [&] { return running_ == 0; };
    std::unique_lock lock(mutex_);
    if (done_.wait_for(lock, kFirstProgress, ended)) return;
    do {
      report();
    } while (!done_.wait_for(lock, kProgressInterval, ended));
    report();
  }

  Launch& launch_;
  const uint32_t clusters_;
  std::atomic<uint32_t> limit_;  ///< Clusters from this one on are not run.
  std::atomic<uint32_t> next_ = 0;
  std::atomic<uint32_t> finished_ = 0;
  std::atomic<uint64_t> instructions_ = 0;

  std::mutex mutex_;
  std::condition_variable done_;
  uint32_t running_ = 0;
  std::exception_ptr fault_;
  Statistics statistics_;
};

}  // namespace

Statistics run_grid(Launch& launch, const Options& options) { return Grid(launch).run(options); }

}  // namespace tkw::sim
