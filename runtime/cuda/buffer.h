#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/cuda/gpu.h"

namespace tkw::cuda {

/// A copy of some bytes in a GPU's memory, aligned to 256.
class Buffer {
 public:
  Buffer(std::shared_ptr<Gpu> gpu, std::span<const std::byte> contents);
  /// Of whatever the memory held.
  Buffer(std::shared_ptr<Gpu> gpu, size_t bytes);

  uint64_t address() const { return reinterpret_cast<uint64_t>(memory_.get()); }
  void read(std::span<std::byte> contents) const;

 private:
  std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<void> memory_;
};

}  // namespace tkw::cuda
