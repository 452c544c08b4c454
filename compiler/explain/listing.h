#pragma once

#include <string_view>
#include <vector>

#include "compiler/explain/report.h"

namespace tkw::explain {

/// Cuts one entry of a module that was compiled with line information into passages, and drops that information. The
/// name of each source file must be its number.
std::vector<Passage> passages_of(std::string_view module, std::string_view entry);

}  // namespace tkw::explain
