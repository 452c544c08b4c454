#pragma once

#include "compiler/sema/builtins.h"

namespace tkw::sema {

Entity call_mma(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_dot(Context& context, const Builtin& builtin, Arguments arguments);

Entity call_triangular_inverse(Context& context, const Builtin& builtin, Arguments arguments);

}  // namespace tkw::sema
