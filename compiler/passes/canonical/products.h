#pragma once

#include "compiler/ir/kernel.h"

namespace tkw::passes {

/// The `products` pass, which needs no target and no facts.
void find_products(ir::Kernel& kernel);

}  // namespace tkw::passes
