#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir/kernel.h"

namespace tkw::parallel {

/// Suppose that each of several *ranks* runs a kernel on its own *shard* of one dimension. A value's *spread* says how
/// the values that the ranks compute relate to the one that a single run would. They form a lattice:
///
///     Zero < Same < Local, Max, Min < Unknown      Zero < Sum < Unknown
enum class Spread : uint8_t {
  Zero,   ///< Both of the next and `Sum`, as 0 is.
  Same,   ///< Each rank has the very value.
  Local,  ///< Each has the very value at the positions of its shard.
  Sum,    ///< It is the sum of theirs,
  Max,    ///< or their maximum,
  Min,    ///< or their minimum.
  Unknown,
};

/// The least spread that describes both.
Spread join(Spread a, Spread b);
/// Whether each rank has the true value wherever it has one.
constexpr bool is_complete(Spread spread) { return spread <= Spread::Local; }

/// Of a value that `selector` picks from among values of spread `picked`, or decides whether to write.
Spread selected(Spread picked, Spread selector);
/// Of a product or a sum of two values, or of another elementwise operation on them that can be a fold's combiner.
Spread combined(ir::Opcode combiner, Spread a, Spread b);
/// Of each rank's own fold over its shard.
Spread folded(ir::Opcode combiner, Spread terms);

/// What a run on shards comes to.
struct Outcome {
  std::vector<Spread> parameters;  ///< Of all that each ever holds.
  int64_t unit = 1;                ///< The extent of each shard must be a positive multiple of this.
};

/// The `Outcome::unit` with which `assumptions` hold of every shard if they do of the whole. Nothing if there is none.
std::optional<int64_t> unit_under(const std::vector<Formula>& assumptions, const Formula& extent);

}  // namespace tkw::parallel
