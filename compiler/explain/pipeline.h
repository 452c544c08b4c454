#pragma once

#include <vector>

#include "compiler/explain/report.h"
#include "compiler/target/target.h"

namespace tkw::explain {

/// A `Role` for the producer, if there is one, and then one for the waves that compute.
std::vector<Step> roles_of(const ir::Kernel& kernel, const Target& target);

}  // namespace tkw::explain
