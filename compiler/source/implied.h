#pragma once

#include "compiler/ir/kernel.h"

namespace tkw::source {

/// Takes out of a kernel what checking its source puts back: the masks that a `where` implies, and the broadcasts that
/// an operation does by itself. The result is fit only for printing.
///
/// A `where` and a ragged extent are single expressions. So afterwards a block's operations up to its last `Where` or
/// `Ragged` serve only those.
void drop_implied(ir::Kernel& kernel);

}  // namespace tkw::source
