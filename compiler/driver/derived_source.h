#pragma once

#include <string>

#include "compiler/driver/compilation.h"

namespace tkw {

/// The kernels and programs of a compilation as source, with the constraints and loops that compiling with these
/// options would derive. Throws as that would.
std::string derived_source(const Compilation& compilation, const CodeOptions& options);

}  // namespace tkw
