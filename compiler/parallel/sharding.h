#pragma once

#include <cstdint>
#include <vector>

#include "compiler/parallel/spread.h"
#include "compiler/source/unit.h"

namespace tkw::parallel {

/// A way for ranks to share one call. Each makes the same call on its own shard of a dimension, and none needs another.
///
///     y = dot(x, w, K) + bias;      along N:  x Same, w Local, bias Local, y Local
///                                   along K:  x Local, w Local, bias Sum, y Sum
struct ShardingRule {
  Sharded sharded;
  /// `Local` for each tensor with such a dimension. If the ranks' arguments have these spreads, so do their results.
  Outcome outcome;
};

/// One for each dimension along which that can be proved, alone or else with its groups.
std::vector<ShardingRule> sharding_rules(const source::Unit& unit, source::Callee callee);

}  // namespace tkw::parallel
