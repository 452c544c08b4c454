#pragma once

#include <string>

#include "compiler/ir/kernel.h"
#include "compiler/source/words.h"

namespace tkw::source {

/// The source of a checked kernel: its parameters, constraints, body and schedule. This uses up `kernel`.
std::string print_kernel(ir::Kernel& kernel, Wrappers& wrappers);

}  // namespace tkw::source
