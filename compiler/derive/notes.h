#pragma once

#include <map>
#include <vector>

#include "compiler/derive/cut.h"

namespace tkw::derive {

/// What became of each dimension of a graph, and why. `held` has the reasons for those that had to stay whole.
std::vector<Note> notes_on(const Kernel& graph, const Freedom& freedom, const Cut& cut,
                           const std::map<DimId, Note>& held);

}  // namespace tkw::derive
