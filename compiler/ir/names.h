#pragma once

#include <string>

#include "compiler/ir/kernel.h"

namespace tkw::ir {

/// `name`, lengthened until no dimension or parameter has it.
std::string fresh_name(const Kernel& kernel, std::string name);

/// Adds `dim` under such a name.
DimId add_fresh_dim(Kernel& kernel, Dim dim);

}  // namespace tkw::ir
