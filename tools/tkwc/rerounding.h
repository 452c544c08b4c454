#pragma once

#include <cstdint>

#include "compiler/ir/kernel.h"

/// The language leaves some roundings to the compiler. A sum may be added in any order. The *weights* of a softmax may
/// be rounded to a narrow float at any scale: before they are divided by their total, or against the maximum of a part
/// of their row. Each choice is as good as the source's, but gives other rounding errors. How far those move a result
/// shows when the reference runs with errors of that size at random.
namespace tkw::tool {

bool has_rounded_weights(const ir::Kernel& kernel);

/// The same kernel, but each weight moves by up to half a step of its narrow type before it is rounded. Each sum, each
/// of its terms and each element of a matrix that is inverted moves too.
ir::Kernel with_dithered_roundings(ir::Kernel kernel, int64_t seed);

}  // namespace tkw::tool
