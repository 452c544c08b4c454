#pragma once

#include <string>

#include "compiler/ir/kernel.h"

namespace tkw::source {

/// The author's name for a value, without the function that qualifies it, or else a word for what it is.
std::string name_to_suit(const ir::Kernel& kernel, ir::ValueId value);

}  // namespace tkw::source
