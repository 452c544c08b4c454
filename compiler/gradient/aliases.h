#pragma once

#include "compiler/gradient/derivative.h"

/// The rules for derivatives take different parameters for different memory, but a call may pass one view twice. Where
/// that shows in the results, the call is first made one of a callee that has a single parameter for both.
///
///     kernel two(a, out y, out z) { y = a * a; z = 3 * a; }     two(t, t, z);
///     kernel two_merged(inout y, out z) { y = y * y; z = 3 * y; }     two_merged(t, z);
namespace tkw::gradient {

/// What `callee` does when its parameters `written` and `other` are the same view. It lacks `other`, unless it is
/// `callee` itself: that reads all of `other` first, or no launch would accept such arguments.
Callee merged(source::Unit& unit, Callee callee, int written, int other);

/// The same program, with merged callees for those calls. Where only a launch can tell, it has a branch for each case.
program::Definition without_aliases(source::Unit& unit, int program);

}  // namespace tkw::gradient
