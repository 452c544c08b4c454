#pragma once

#include "compiler/passes/canonical/ranking.h"

/// Bitonic sorting networks (Batcher, 1968), for lists of any length.
namespace tkw::passes {

Ranked sorted(Builder& builder, const Ranked& list, DimId ranks);

/// A scalar.
ValueId is_unsorted(Builder& builder, const Ranked& list, DimId ranks);

/// The first half of two sorted lists together, sorted.
Ranked merged(Builder& builder, const Ranked& a, const Ranked& b, DimId ranks);

}  // namespace tkw::passes
