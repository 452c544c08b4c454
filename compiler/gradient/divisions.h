#pragma once

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// Moves a division by a total out of the sum that it normalises, where the terms have weights of at most 1.
///
///     dot(bf16(p / total), v, N)      becomes      dot(bf16(p), v, N) / total
///
/// The gradient of `total` is then a sum along the short dimension of the result, and needs no pass over `N`.
void divide_last(Kernel& graph);

}  // namespace tkw::gradient
