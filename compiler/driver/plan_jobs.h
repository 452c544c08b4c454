#pragma once

#include <vector>

#include "compiler/driver/compilation.h"
#include "runtime/program/plan.h"

namespace tkw {

/// One for each different step of a plan that joins none.
std::vector<KernelJob> jobs_of(const Compilation& compilation, const program::Plan& plan, const CodeOptions& code);

}  // namespace tkw
