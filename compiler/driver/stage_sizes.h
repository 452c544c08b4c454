#pragma once

#include <map>

#include "compiler/driver/planning.h"
#include "runtime/program/expansion.h"

namespace tkw {

/// Every stage that an exported program may call, with the extents that follow for it from `sizes`, which are the
/// programs'.
std::map<int, Sizes> stage_sizes(const program::Library& library, const Sizes& sizes);

}  // namespace tkw
