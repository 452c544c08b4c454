#pragma once

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// A sum of which a condition keeps one term at most only picks that term. So whatever is done to every term alike can
/// be done to the sum, with the same result, and the sum need not wait for the folds that it uses.
///
///     sum(@V == label ? x - top : 0, V)
///
/// becomes
///
///     0 <= label && label < V ? sum(@V == label ? x : 0, V) - top : 0
void pick_first(Kernel& graph);

}  // namespace tkw::derive
