#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/launch/device.h"
#include "runtime/module/error.h"

/// Runs PTX on the CPU, and stops at the first thing that a GPU would do unreliably or refuse.
namespace tkw::sim {

/// What launches did. An instruction is counted once per warp that runs it.
struct Statistics {
  uint64_t blocks = 0;
  uint64_t instructions = 0;
  uint64_t matrix_instructions = 0;  ///< `mma`, `wgmma` and `tcgen05.mma`.
  uint64_t async_copies = 0;         ///< `cp.async` and TMA instructions.
  uint64_t shared_accesses = 0;      ///< Instructions by which threads load or store shared memory.
  uint64_t bank_conflicts = 0;       ///< The passes that those took beyond the least for their width.
  uint64_t global_accesses = 0;      ///< Instructions by which threads load or store global memory.
  uint64_t global_sectors = 0;       ///< The 32-byte sectors that those touched.

  Statistics& operator+=(const Statistics& other);
};

/// The callbacks run one at a time, on any thread.
struct Options {
  /// Chooses the order of warps and the moments at which asynchronous operations complete.
  uint64_t seed = 0;
  /// The most host threads to use. Zero means one per core.
  int threads = 0;
  /// Called a few times a second during a launch that has run for over a second, and then at its end.
  std::function<void(uint64_t blocks_done, uint64_t blocks, uint64_t instructions)> progress;
  /// Receives what the kernel prints. Without it, that goes to standard output.
  std::function<void(std::string_view)> print;
  /// Every launch that ends adds to this. It must outlive the device.
  Statistics* statistics = nullptr;
};

enum class FaultKind : uint8_t {
  Unsupported,    ///< PTX that is malformed, or that the simulator does not know.
  Race,           ///< Two accesses to memory, one a write, that nothing orders.
  MissingFence,   ///< Ordered accesses that lack a proxy, `wgmma`, `tcgen05` or mbarrier-initialisation fence.
  InFlight,       ///< A register or buffer was used while an asynchronous operation owned it.
  Uninitialised,  ///< A read of shared or tensor memory that nothing wrote.
  OutOfBounds,    ///< Also a write to a tensor that is not writable.
  Misaligned,
  Deadlock,
  Illegal,  ///< Another of the hardware's rules was broken.
  Trap,     ///< The kernel ran `trap` or failed an assertion.
};

/// Thrown by loading and by launching. The message is a whole report, of several lines.
class Fault : public Error {
 public:
  Fault(FaultKind kind, const std::string& report) : Error(report), kind_(kind) {}
  FaultKind kind() const { return kind_; }

 private:
  FaultKind kind_;
};

std::unique_ptr<Device> make_device(Options options = {});

}  // namespace tkw::sim
