#pragma once

#include <vector>

#include "compiler/explain/report.h"

namespace tkw::explain {

/// A `Role` for the producer, if there is one, and then one for the waves that compute.
std::vector<Step> roles_of(const ir::Kernel& kernel);

}  // namespace tkw::explain
