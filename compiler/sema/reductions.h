#pragma once

#include "compiler/sema/builtins.h"

namespace tkw::sema {

/// The dimensions named by `arguments`, without the unit ones. `available` must have the others.
DimSet reduced_dims(Context& context, Arguments arguments, DimSet available);

/// The argument at `index`, which must be a constant condition, or false if there is none. `what` is as in
/// "`reversed`".
bool flag_among(Context& context, Arguments arguments, size_t index, std::string_view what);

Entity call_reduce(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_arg_reduce(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_topk(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_scan(Context& context, const Builtin& builtin, Arguments arguments);

}  // namespace tkw::sema
