#pragma once

#include <set>

#include "compiler/source/unit.h"

namespace tkw::parallel {

/// A kernel or program that takes those scalars as tensors with no dimensions, so that their values can stay on the
/// device, and can have a batch. Throws an `Error` if the host needs one of them, as it does for an extent.
source::Callee with_scalars_in_memory(source::Unit& unit, source::Callee original, const std::set<int>& scalars);

}  // namespace tkw::parallel
