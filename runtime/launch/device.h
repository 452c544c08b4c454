#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/module/element.h"

namespace tkw {

/// A tiled TMA descriptor with every number known. Lists are innermost first.
struct TensorMapShape {
  Element element = Element::F32;
  uint64_t address = 0;
  int rank = 0;
  std::array<uint64_t, 5> extents{};
  std::array<uint64_t, 5> strides{};                ///< In bytes. The first is the size of an element.
  std::array<uint32_t, 5> box{};                    ///< What it spans of the tensor,
  std::array<uint32_t, 5> steps = {1, 1, 1, 1, 1};  ///< of which it moves the elements this far apart.
  int swizzle_bytes = 0;
};

/// A descriptor as an entry receives it. Its contents are the device's own business.
struct alignas(128) TensorMap {
  std::array<std::byte, 128> bytes{};
};

/// A tensor as the launch sees it, for devices that check accesses. Strides are in elements.
struct TensorRegion {
  std::string name;
  uint64_t address = 0;
  int element_bits = 0;
  std::vector<int64_t> extents;
  std::vector<int64_t> strides;
  bool writable = false;
};

struct LaunchShape {
  int threads = 0;
  int shared_bytes = 0;
  int cluster_size = 1;
  bool clustered = false;  ///< The entry uses clusters, even if this launch's are of one block.
  bool overlaps = false;   ///< It may start before the stream's previous kernel ends,
  bool is_beside = false;  ///< and does not wait for that kernel.
  bool is_joined = false;  ///< Its blocks take the workgroups of several stages, and wait for each other.
};

/// One entry of a loaded module, ready for launches of one shape.
class Function {
 public:
  virtual ~Function() = default;

  /// How many clusters the device holds at once.
  virtual int resident_clusters() const = 0;

  /// `arguments` point at the entry's parameters. `tensors` is the memory that it may touch, and may be empty unless
  /// `Device::checks_accesses`. A device without streams ignores `stream` and returns when the work is done.
  virtual void launch(uint32_t blocks, std::span<void*> arguments, std::span<const TensorRegion> tensors,
                      void* stream) const = 0;
};

class Program {
 public:
  virtual ~Program() = default;

  /// The function is valid for as long as this program.
  virtual std::unique_ptr<Function> function(const std::string& entry, const LaunchShape& shape) = 0;
};

/// Something that runs PTX: a GPU, or the simulator, whose addresses are the host's. Failures throw `Error`.
class Device {
 public:
  virtual ~Device() = default;

  /// A GPU's compute capability, as in 90 for 9.0. It is 0 for a device that runs the PTX of any target.
  virtual int capability() const { return 0; }
  /// The most shared memory that a block can have.
  virtual int shared_bytes() const { return std::numeric_limits<int>::max(); }
  virtual bool checks_accesses() const = 0;
  virtual std::unique_ptr<Program> load(std::string_view ptx) = 0;
  virtual TensorMap encode(const TensorMapShape& shape) const = 0;
};

}  // namespace tkw
