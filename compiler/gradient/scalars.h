#pragma once

#include <map>
#include <set>

#include "runtime/module/program.h"

namespace tkw::gradient {

/// How an argument that a program computes changes with each of the program's scalars `wrt` that it depends on. A view
/// depends on none.
std::map<int, Formula> slopes_of(const program::Operand& operand, const std::set<int>& wrt);

/// The sum of those slopes, each times the scalar parameter that `tangents` gives for it.
Formula tangent_of(const program::Operand& operand, const std::set<int>& wrt, const std::map<int, int>& tangents);

}  // namespace tkw::gradient
