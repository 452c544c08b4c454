#pragma once

#include <map>
#include <string>

#include "compiler/ir/kernel.h"

namespace tkw::explain {

/// `finished` with the names that passes folded away. A tile without one takes that of the `let` or `var` that `source`
/// defines at its place.
ir::Kernel with_source_names(ir::Kernel finished, const ir::Kernel& source);

/// For each `var` that a `for` carries as a value of another name, as after `top = new_top;`, that name.
std::map<std::string, std::string> carried_names(const ir::Kernel& source);

}  // namespace tkw::explain
