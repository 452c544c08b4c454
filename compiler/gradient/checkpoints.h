#pragma once

#include "compiler/gradient/storage.h"

/// A stage computes again whatever is in no temp. Along a chain of many folds or subscripts, such as a loop that has
/// been written out, each stage would so repeat all the earlier ones. A few temps cut such chains into short pieces.
namespace tkw::gradient {

/// Keeps the values of the graph that would otherwise take many folds and temps to compute.
void add_checkpoints(Algebra& b, Storage& storage);

/// Keeps the gradient of a `Gather`, which is about to be computed at further positions, if that takes many operations.
void keep_if_long(Algebra& b, Storage& storage, const Op& gather, ValueId gradient);

}  // namespace tkw::gradient
