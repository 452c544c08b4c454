#pragma once

#include "compiler/ir/kernel.h"

namespace tkw::ir {

/// Frees the operations, values and blocks that the body no longer reaches. The others get new ids in the same order.
void compact(Kernel& kernel);

}  // namespace tkw::ir
