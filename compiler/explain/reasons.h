#pragma once

#include "compiler/explain/report.h"
#include "compiler/solve/solve.h"

/// Why the solver took the plan that it did. `source` is the kernel that it was given.
namespace tkw::explain {

Section symbols_of(const ir::Kernel& source, const solve::Plan& plan);
Section candidates_of(const ir::Kernel& source, const solve::Plan& plan);
Section choices_of(const solve::Plan& plan);

/// The largest first.
std::vector<Bound> bounds_of(const cost::Estimate& estimate);
/// The estimate, and the extents that it is for.
std::string estimate_of(const ir::Kernel& source, const solve::Plan& plan);

}  // namespace tkw::explain
