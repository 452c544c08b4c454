#pragma once

#include "compiler/sema/builtins.h"

namespace tkw::sema {

/// `ptx(type or types, perhaps a count, "text", inputs…)`.
Entity call_ptx(Context& context, const Builtin& builtin, Arguments arguments);

}  // namespace tkw::sema
