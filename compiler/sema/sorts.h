#pragma once

#include "compiler/sema/builtins.h"

namespace tkw::sema {

/// `argsort`, and with the code `Gather`, `sort`.
Entity call_sort(Context& context, const Builtin& builtin, Arguments arguments);

}  // namespace tkw::sema
