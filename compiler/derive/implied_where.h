#pragma once

#include <optional>

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// Gives a `where` to each hand-written fold that has none, if a condition in it chooses the identity of all its terms.
/// Nothing if there is no such loop.
///
///     for N { let s = @N <= @M ? x : -inf; … }     becomes     for N where @N <= @M { let s = x; … }
std::optional<Kernel> with_implied_wheres(const Kernel& kernel);

}  // namespace tkw::derive
