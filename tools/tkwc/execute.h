#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/cuda/buffer.h"
#include "tools/tkwc/loaded_kernel.h"
#include "tools/tkwc/workload.h"

namespace tkw::tool {

/// The values of the `tune` symbols of each stage.
using Symbols = std::vector<std::map<std::string, int64_t>>;

Symbols symbols_of(const LoadedKernel& loaded, const program::Plan& plan, const Device& device);

/// As in `gemm (BK=64, BM=128)`, or `mlp (2 stages)`.
std::string title(const LoadedKernel& loaded, const Symbols& symbols);

/// "cuda", "sim" or "ref". For `auto` it says which.
std::string choose_device(const Options& options);

struct Execution {
  Workload result;
  Symbols symbols;
  double seconds = 0;  ///< Of the launch, by the wall clock.
};

/// Runs the kernel on a copy of `workload`, and checks the guards.
Execution execute(const LoadedKernel& loaded, const Workload& workload, const std::string& device,
                  const Options& options);

/// The same on the reference interpreter, with the first `tune` values that will do unless `symbols` has them.
/// `dither` is a seed for `with_dithered_roundings`.
Execution interpret(const LoadedKernel& loaded, const Workload& workload, const Symbols& symbols = {},
                    std::optional<int64_t> dither = std::nullopt);

/// A copy of a workload on a GPU.
class GpuWorkload {
 public:
  GpuWorkload(const std::shared_ptr<cuda::Gpu>& gpu, const Workload& workload);

  const std::vector<Argument>& arguments() const { return arguments_; }
  void read(Workload& workload) const;
  /// The plan is for these arguments. Its workspace lives as long as this.
  std::vector<Launch> launches(const program::Plan& plan);

 private:
  std::shared_ptr<cuda::Gpu> gpu_;
  std::optional<cuda::Buffer> workspace_;
  std::vector<Argument> arguments_;
  std::map<int, cuda::Buffer> buffers_;
};

}  // namespace tkw::tool
