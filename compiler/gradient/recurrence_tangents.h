#pragma once

#include "compiler/gradient/derivative.h"
#include "compiler/gradient/unrolling.h"

namespace tkw::gradient {

/// Forward mode, as a program: sweeps find the states and their tangents, and one kernel then does all the steps.
/// Throws a `Refusal`.
Callee tangent_of_recurrence(source::Unit& unit, Unrolled unrolled, std::set<ParamId> wrt);

}  // namespace tkw::gradient
