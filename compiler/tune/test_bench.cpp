#include "compiler/tune/test_bench.h"

#include <cstring>
#include <new>

#include "runtime/cuda/stream.h"
#include "runtime/cuda/timing.h"
#include "runtime/module/error.h"
#include "runtime/sim/simulator.h"

namespace tkw::tune {
namespace {

class GpuBench final : public TestBench {
 public:
  GpuBench(int ordinal, void* stream) : gpu_(cuda::Gpu::get(ordinal)), scope_(*gpu_), stream_(gpu_) {
    gpu_->synchronise(stream);
  }
  GpuBench(const GpuBench&) = delete;
  GpuBench& operator=(const GpuBench&) = delete;

  /// After the wait nothing reads the caller's tensors any more, and the driver has the freed memory back.
  ~GpuBench() override try { stream_.synchronise(); } catch (const Error&) {
    return;  // The launch that failed has been reported already.
  }

  std::shared_ptr<Device> device() const override { return gpu_; }
  std::shared_ptr<void> allocate(size_t bytes) override { return stream_.allocate(bytes); }
  void run(const Launch& launch) override { launch.run(stream_.get()); }
  void read(uint64_t address, std::span<std::byte> bytes) override { gpu_->read(address, bytes, stream_.get()); }

  int64_t cache_bytes() const override { return gpu_->attribute(cuda::kDeviceCacheBytes); }
  bool counts() const override { return false; }

  double cost(std::span<const Launch> launches, double seconds) override {
    constexpr int kRounds = 3;
    stream_.synchronise();
    return cuda::time_launches(gpu_, launches, seconds, kRounds).median * static_cast<double>(launches.size());
  }

 private:
  std::shared_ptr<cuda::Gpu> gpu_;
  cuda::Gpu::Scope scope_;
  cuda::Stream stream_;
};

class SimulatorBench final : public TestBench {
 public:
  std::shared_ptr<Device> device() const override { return {simulator_, simulator_->device.get()}; }

  std::shared_ptr<void> allocate(size_t bytes) override {
    static constexpr auto kAlignment = std::align_val_t{256};
    return {operator new(bytes, kAlignment), [](void* memory) { operator delete(memory, kAlignment); }};
  }

  void run(const Launch& launch) override { launch.run(); }

  void read(uint64_t address, std::span<std::byte> bytes) override {
    std::memcpy(bytes.data(), reinterpret_cast<const void*>(address), bytes.size());
  }

  int64_t cache_bytes() const override { return 0; }
  bool counts() const override { return true; }

  double cost(std::span<const Launch> launches, double /*seconds*/) override {
    const uint64_t before = simulator_->statistics.instructions;
    for (const Launch& launch : launches) launch.run();
    return static_cast<double>(simulator_->statistics.instructions - before);
  }

 private:
  /// Modules keep a device alive, and it needs its statistics for as long.
  struct Simulator {
    sim::Statistics statistics;
    std::unique_ptr<Device> device = sim::make_device({.print = [](std::string_view) {}, .statistics = &statistics});
  };

  std::shared_ptr<Simulator> simulator_ = std::make_shared<Simulator>();
};

}  // namespace

std::unique_ptr<TestBench> gpu_bench(int ordinal, void* stream) { return std::make_unique<GpuBench>(ordinal, stream); }
std::unique_ptr<TestBench> simulator_bench() { return std::make_unique<SimulatorBench>(); }

}  // namespace tkw::tune
