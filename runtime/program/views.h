#pragma once

#include <functional>

#include "runtime/launch/tensor_view.h"
#include "runtime/module/program.h"

namespace tkw::program {

/// The view that `step` makes of `view`, in the same memory. Throws an `ArgumentError` if there is none, whose message
/// continues the tensor's name.
TensorView apply(const ViewStep& step, const TensorView& view, const std::function<int64_t(const Formula&)>& evaluate);

/// How many positions it has, or the most that an `int64_t` holds.
int64_t size_of(const TensorView& view);

/// Whether its elements fill a range of memory, each once.
bool is_gapless(const TensorView& view);

}  // namespace tkw::program
