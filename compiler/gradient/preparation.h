#pragma once

#include <set>

#include "compiler/gradient/algebra.h"

namespace tkw::gradient {

/// The graph of a checked kernel. Throws a `Refusal` if its loops and cuts cannot be undone.
Kernel maths_of(const Kernel& source);
/// The same, in the form that is best to differentiate.
Kernel prepare(const Kernel& source);

/// Replaces each load of what the graph has stored by the value stored, so that every load left gives what its tensor
/// held before the launch. Throws a `Refusal` if only the data could tell which value that is.
void forward_stores(Kernel& graph);

/// The values that depend on the parameters `wrt`: floats, and the integers that are made of their bits.
std::set<ValueId> varied_values(const Kernel& graph, std::set<ParamId> wrt);

}  // namespace tkw::gradient
