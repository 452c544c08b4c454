#pragma once

#include <variant>

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// The maths of a kernel that is cut by hand: one with no constraint, loop or branch that gives the same results, but
/// for rounding. Otherwise, why there is none.
///
/// Where sema can prove that the size of a tile does not matter, one tile may as well cover the whole dimension. Its
/// loop then takes a single step, from the starting values of its `var`s:
///
///     var acc: f32[M, N] = 0;
///     for K { acc = mma(a, b, acc); }      becomes      c = dot(a, b, K);
///     c = acc;
///
/// For a gradient, three more things are no obstacle. A ragged dimension gets the extent of its limit, an `atomic`
/// keeps its result, with an element for each workgroup, and a loop may write with subscripts if its steps never meet.
std::variant<Kernel, Note> lift(Kernel kernel, bool is_for_gradient = false);

}  // namespace tkw::derive
