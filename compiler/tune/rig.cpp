#include "compiler/tune/rig.h"

#include <cstring>
#include <new>

#include "runtime/cuda/buffer.h"
#include "runtime/cuda/timing.h"
#include "runtime/sim/simulator.h"

namespace tkw::tune {
namespace {

class GpuRig final : public Rig {
 public:
  explicit GpuRig(int ordinal) : gpu_(cuda::Gpu::get(ordinal)), scope_(*gpu_) { gpu_->synchronise(); }

  std::shared_ptr<Device> device() const override { return gpu_; }

  std::shared_ptr<void> allocate(size_t bytes) override {
    const auto buffer = std::make_shared<cuda::Buffer>(gpu_, bytes);
    return {buffer, reinterpret_cast<void*>(buffer->address())};
  }

  void read(uint64_t address, std::span<std::byte> bytes) override {
    gpu_->synchronise();
    cuda::check(cuda::driver().copy_to_host(bytes.data(), address, bytes.size()), "copy from the GPU");
  }

  int64_t cache_bytes() const override { return gpu_->attribute(cuda::kDeviceCacheBytes); }
  bool counts() const override { return false; }

  double cost(std::span<const Launch> launches, double seconds) override {
    constexpr int kRounds = 3;
    return cuda::time_launches(*gpu_, launches, seconds, kRounds).median * static_cast<double>(launches.size());
  }

 private:
  std::shared_ptr<cuda::Gpu> gpu_;
  cuda::Gpu::Scope scope_;
};

class SimulatorRig final : public Rig {
 public:
  std::shared_ptr<Device> device() const override { return {simulator_, simulator_->device.get()}; }

  std::shared_ptr<void> allocate(size_t bytes) override {
    static constexpr auto kAlignment = std::align_val_t{256};
    return {operator new(bytes, kAlignment), [](void* memory) { operator delete(memory, kAlignment); }};
  }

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

std::unique_ptr<Rig> gpu_rig(int ordinal) { return std::make_unique<GpuRig>(ordinal); }
std::unique_ptr<Rig> simulator_rig() { return std::make_unique<SimulatorRig>(); }

}  // namespace tkw::tune
