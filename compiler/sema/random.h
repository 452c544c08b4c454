#pragma once

#include "compiler/sema/builtins.h"

/// The built-in functions that draw random numbers, or round by them.
namespace tkw::sema {

Entity call_random_bits(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_uniform(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_normal(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_round_stochastic(Context& context, const Builtin& builtin, Arguments arguments);

}  // namespace tkw::sema
