#pragma once

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// Makes each `while` a loop over a new dimension, whose extent is the most steps that its counter allows.
///
///     for i in range(1, n, 2) { … }      becomes      dim TURN = ceil_div(n - 1, 2);
///                                                     tile TURN;
///                                                     for TURN { let i = 1 + 2 * @TURN; … }
///
/// After a `break`, or once another part of its condition fails, the steps are idle. Throws a `Refusal` unless a
/// counter goes by a constant between bounds that are known at the launch.
void count_loops(Kernel& kernel);

}  // namespace tkw::gradient
