#pragma once

#include "compiler/sema/builtins.h"

namespace tkw::sema {

/// `reduce(f, x, N, start)` and `scan(f, x, N, start)`, by a `fn` of the program's own.
Entity call_with_function(Context& context, const Builtin& builtin, Arguments arguments);

}  // namespace tkw::sema
