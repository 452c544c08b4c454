#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "compiler/support/arithmetic.h"
#include "runtime/cuda/timing.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/execute.h"
#include "tools/tkwc/items.h"

namespace tkw::tool {
namespace {

constexpr int64_t kMaxCopies = 256;

/// Each element once, or twice if it is read and written.
int64_t bytes_moved(const Signature& signature, const Workload& workload) {
  int64_t total = 0;
  for (const auto& [index, tensor] : workload.tensors) {
    int64_t bytes =
        storage_bytes(tensor.element()) * (parameter_at(signature, index).access == Access::InOut ? 2L : 1L);
    for (const int64_t extent : tensor.shape()) bytes *= extent;
    total += bytes;
  }
  return total;
}

/// Launches take turns on enough copies of the arguments to overflow the L2 cache three times.
void bench_on_gpu(const LoadedKernel& loaded, const Workload& workload) {
  const std::shared_ptr<cuda::Gpu> gpu = cuda::Gpu::get(0);
  const cuda::Gpu::Scope scope(*gpu);
  const int64_t bytes = bytes_moved(loaded.signature(), workload);
  const int64_t count = ceil_div(3L * gpu->attribute(cuda::kDeviceCacheBytes), std::max<int64_t>(bytes, 1));
  std::deque<GpuWorkload> copies;
  while (std::ssize(copies) < std::clamp<int64_t>(count, 1, kMaxCopies)) copies.emplace_back(gpu, workload);

  std::vector<Launch> launches;
  Symbols symbols;
  for (GpuWorkload& copy : copies) {
    const program::Plan plan = loaded.plan(*gpu, bind_numbered(loaded.signature(), copy.arguments()));
    symbols = symbols_of(loaded, plan, *gpu);
    std::ranges::move(copy.launches(plan), std::back_inserter(launches));
  }
  if (launches.empty()) throw Error(fmt::format("with these extents {} launches nothing", loaded.signature().name));
  const cuda::Timing time = cuda::time_launches(gpu, launches);
  const double microseconds = 1e6 * static_cast<double>(launches.size()) / static_cast<double>(copies.size());
  fmt::print("{} on {}: {:.2f} us (from {:.2f} to {:.2f}), {:.0f} GB/s\n", title(loaded, symbols), gpu->name(),
             time.median * microseconds, time.least * microseconds, time.most * microseconds,
             static_cast<double>(bytes) / (time.median * microseconds) * 1e-3);
}

}  // namespace

void run(const Options& options) {
  const LoadedKernel loaded(options);
  const Workload workload = make_workload(loaded.signature(), options);
  save_outputs(loaded.signature(), execute(loaded, workload, choose_device(options), options).result, options);
}

void bench(const Options& options) {
  const LoadedKernel loaded(options);
  const Workload workload = make_workload(loaded.signature(), options);
  const std::string device = choose_device(options);
  if (device == "cuda") {
    bench_on_gpu(loaded, workload);
    return;
  }
  const Execution execution = execute(loaded, workload, device, options);
  fmt::print("{} on {}: {:.3f} s on the CPU, which says nothing of a GPU's time\n", title(loaded, execution.symbols),
             device, execution.seconds);
}

}  // namespace tkw::tool
