#pragma once

#include <string>

#include "compiler/source/unit.h"

namespace tkw::source {

/// The source of one of the programs of `unit`.
std::string print_program(const Unit& unit, const program::Definition& program);

}  // namespace tkw::source
