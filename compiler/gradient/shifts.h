#pragma once

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// Stops the gradient at each maximum or minimum whose value cancels out of everything that the graph writes, as the
/// one that keeps a softmax in range does. Its gradient is zero, and would cost a pass to find.
void stop_idle_extrema(Kernel& graph);

}  // namespace tkw::gradient
