#pragma once

#include "compiler/explain/report.h"
#include "compiler/solve/solve.h"

namespace tkw::explain {

/// The threads, the grid, and what they take of a multiprocessor.
Section summary_of(const solve::Plan& plan, const Target& target);

/// The arguments that a variant is for, as in "dense, aligned tensors".
std::string arguments_of(const solve::Plan& plan);

}  // namespace tkw::explain
