#pragma once

#include "compiler/passes/context.h"

/// `topk`, built from reductions, scans and gathers.
namespace tkw::passes {

/// A list of elements along a whole dimension, the *ranks*. It is *sorted* if NaNs come first, then the greater values,
/// then the lower places, and last the entries that are empty.
struct Ranked {
  ValueId values;  ///< The least of the type in an empty entry.
  ValueId places;  ///< Integers, and -1 in an empty entry.
};

/// The elements of a tile to choose from.
struct Candidates {
  ValueId x;
  ValueId mask;
  DimId dim;
  bool are_few = false;  ///< The mask is likely to leave fewer than there are ranks.
};

/// The greatest, sorted. Their places are i32 coordinates within the tile.
Ranked find_greatest(Builder& builder, Choices& choices, const Candidates& candidates, DimId ranks);

/// Which elements of `x` might enter `kept`.
ValueId contenders(Builder& builder, ValueId x, const Ranked& kept, DimId ranks);

/// The first of two lists together, sorted. `found` must be sorted already, and both have the same types.
Ranked merge_ranked(Builder& builder, const Ranked& kept, const Ranked& found, DimId ranks);

}  // namespace tkw::passes
