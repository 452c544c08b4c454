#pragma once

#include <string>
#include <vector>

#include "compiler/ir/kernel.h"

namespace tkw::explain {

/// Directives that say what a finished kernel does. Those about tensors come first.
std::vector<ir::Directive> directives_of(const ir::Kernel& kernel);

/// Whether two directives decide the same thing.
bool compete(const ir::Directive& a, const ir::Directive& b);

/// In source syntax, with its semicolon.
std::string to_string(const ir::Kernel& kernel, const ir::Directive& directive);

}  // namespace tkw::explain
