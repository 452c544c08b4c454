#pragma once

#include <map>

#include "compiler/infer/context.h"

namespace tkw::infer {

/// Where the buffers in use go in shared memory.
struct Packing {
  std::map<BufferId, int> offsets;
  int64_t bytes = 0;
};

Packing pack_buffers(const Kernel& kernel);

/// From one crew's copy of a buffer to the next. It is 0 for those of channels, which the crews share.
int crew_stride(const Kernel& kernel, BufferId buffer);

/// Refuses the kernel, naming the tiles that take the memory.
[[noreturn]] void refuse_packing(const Kernel& kernel, const Target& target, const Packing& packing);

}  // namespace tkw::infer
