#pragma once

#include "compiler/gradient/derivative.h"

namespace tkw::gradient {

/// A derivative computes again what its forward did, so both must come to the same. That is in doubt where a kernel
/// uses the result of an `atomic`, or has `symbols_that_show`.
///
/// This gives `source` itself if it has none of those. Otherwise it adds one with the same name and parameters, which
/// always makes the choices that `lift_workgroups` does. It throws a `Refusal` if there is none.
Callee repeatable(source::Unit& unit, Callee source);

/// A copy whose name ends in `suffix`.
Callee renamed(source::Unit& unit, Callee callee, const std::string& suffix);

}  // namespace tkw::gradient
