#pragma once

#include <set>

#include "compiler/source/unit.h"

namespace tkw::parallel {

/// A kernel or program that does the work of `original` for each of a batch, in as many launches. The tensors named,
/// and all that it writes, get the batch as their first dimension:
///
///     kernel k(x: f32[K], w: f32[N, K], out y: f32[N]) { y = dot(x, w, K); }
///     kernel k(x: f32[B, K], w: f32[N, K], out y: f32[B, N]) { y = dot(x, w, K); }
///
/// A kernel that is cut by hand keeps its cut, with one workgroup or more for each of the batch. One with an
/// `invariant` dimension is invariant along the batch too. Throws an `Error` if a tensor has no room for another
/// dimension.
source::Callee batched(source::Unit& unit, source::Callee original, const std::set<int>& tensors);

}  // namespace tkw::parallel
