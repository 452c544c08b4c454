#pragma once

#include <optional>
#include <vector>

#include "compiler/parallel/spread.h"

namespace tkw::parallel {

/// What a checked kernel does with tensors of the spreads `given`. Nothing, if a rank might touch what it does not hold
/// or fail a check that a single run would pass.
///
/// A fold over a dimension that the kernel cuts has an unknown spread, so `derive::lift` it first if that can be done.
std::optional<Outcome> outcome_of(const ir::Kernel& kernel, const Sharded& sharded, std::vector<Spread> given);

}  // namespace tkw::parallel
