#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/launch/launch.h"

namespace tkw::tune {

/// A device as the tuner needs it.
class TestBench {
 public:
  virtual ~TestBench() = default;

  virtual std::shared_ptr<Device> device() const = 0;
  /// The device's memory, aligned to 256 bytes. It must not outlive the bench.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Starts a launch, after all that the bench has started so far.
  virtual void run(const Launch& launch) = 0;
  /// Waits for those launches first.
  virtual void read(uint64_t address, std::span<std::byte> bytes) = 0;
  /// The size of the cache that timed launches must not find their tensors in.
  virtual int64_t cache_bytes() const = 0;

  /// Whether costs are counts of instructions, which never vary, rather than seconds.
  virtual bool counts() const = 0;
  /// The cost of running each of `launches` once, measured in bursts of about `seconds`.
  virtual double cost(std::span<const Launch> launches, double seconds) = 0;
};

/// It waits for the work in the caller's `stream`, and then works on a stream of its own. It keeps the GPU's context
/// current in this thread.
std::unique_ptr<TestBench> gpu_bench(int ordinal, void* stream);
std::unique_ptr<TestBench> simulator_bench();

}  // namespace tkw::tune
