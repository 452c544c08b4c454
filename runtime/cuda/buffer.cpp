#include "runtime/cuda/buffer.h"

#include <fmt/format.h>

namespace tkw::cuda {

Buffer::Buffer(std::shared_ptr<Gpu> gpu, size_t bytes) : gpu_(std::move(gpu)) {
  const Gpu::Scope scope(*gpu_);
  uint64_t address = 0;
  check(driver().allocate(&address, bytes), fmt::format("allocate {} bytes on the GPU", bytes));
  memory_.reset(reinterpret_cast<void*>(address), [free = driver().free, address](void*) { free(address); });
}

Buffer::Buffer(std::shared_ptr<Gpu> gpu, std::span<const std::byte> contents)
    : Buffer(std::move(gpu), contents.size()) {
  const Gpu::Scope scope(*gpu_);
  check(driver().copy_to_device(address(), contents.data(), contents.size()), "copy to the GPU");
}

void Buffer::read(std::span<std::byte> contents) const {
  const Gpu::Scope scope(*gpu_);
  check(driver().copy_to_host(contents.data(), address(), contents.size()), "copy from the GPU");
}

}  // namespace tkw::cuda
