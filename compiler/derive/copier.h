#pragma once

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// A kernel with no constraint that copies its first tensor to its second. Both have the type and the rank of `tensor`.
Kernel copier_of(const Kernel& source, ir::ParamId tensor);

}  // namespace tkw::derive
