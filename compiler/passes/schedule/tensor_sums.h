#pragma once

#include <optional>

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Why no product of the kernel can be in tensor memory, if none can.
std::optional<Obstacle> tensor_memory_obstacle(const Kernel& kernel);

}  // namespace tkw::passes
