#pragma once

#include "compiler/gradient/derivative.h"

namespace tkw::gradient {

/// Each tensor that `wrt` may reach gets a tangent, which goes through the same views, loops and branches.
Callee tangent_of_program(source::Unit& unit, int program, const std::set<int>& wrt);

}  // namespace tkw::gradient
