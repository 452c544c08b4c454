#pragma once

#include <vector>

#include "compiler/gradient/movers.h"

namespace tkw::gradient {

/// As `Movers::add`, for a view that may hold an element several times because its windows slide. Where the launch
/// finds that they overlap, a loop adds one place of the window at a time:
///
///     accumulate(part, grad_x[N: @M + @R]);      becomes      for TAP { accumulate(part[R: @TAP], grad_x[N: @M +
///     @TAP]); }
///
/// `shape` is that of the view, and `from` is a whole tensor. The dimensions of the loops are added to `program`.
program::Statement add_to_windows(Movers& movers, const Movers::Place& from, const Movers::Place& to,
                                  const std::vector<Formula>& shape, Signature& program);

}  // namespace tkw::gradient
