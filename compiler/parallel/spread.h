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
/// Whether a tensor can have that spread, if it has a sharded axis or if it has none.
constexpr bool can_hold(bool is_sharded, Spread spread) {
  return is_sharded ? is_complete(spread) : spread != Spread::Local && spread != Spread::Unknown;
}

/// Of a value that `selector` picks from among values of spread `picked`, or decides whether to write.
Spread selected(Spread picked, Spread selector);
/// Of a product or a sum of two values, or of another elementwise operation on them that can be a fold's combiner.
Spread combined(ir::Opcode combiner, Spread a, Spread b);
/// Of each rank's own fold over its shard.
Spread folded(ir::Opcode combiner, Spread terms);

/// The dimensions that ranks share out. With none, each runs it all.
struct Sharded {
  std::optional<int> dim;
  /// One with a position for each run of those of `dim`, as the heads of keys are to those of queries. Both are then
  /// shared out evenly, so each rank has the groups of its own positions.
  std::optional<int> groups;

  bool has(int other) const { return other == dim || other == groups; }
  /// The extent of `dim` over that of `groups`, which is the same in a shard as in the whole.
  bool is_group_size(const Formula& formula) const;
  /// Whether it may have another value in a shard.
  bool changes(const Formula& formula) const;
  bool changes(const std::vector<Formula>& formulas) const;
  /// Whether it is just the extent of one of the two.
  bool is_extent(const Formula& formula) const { return formula.kind == Formula::Kind::Extent && has(formula.index); }

  auto operator<=>(const Sharded&) const = default;
};

/// What a run on shards comes to.
struct Outcome {
  std::vector<Spread> parameters;  ///< Of all that each ever holds.
  int64_t unit = 1;                ///< The extent of each shard must be a positive multiple of this.
  int64_t group_size = 0;          ///< If not 0, the only one for which this holds.

  /// Gives false if another is needed already.
  bool require_group_size(int64_t size);
};

/// The `Outcome::unit` with which `assumptions` hold of every shard if they do of the whole. Nothing if there is none.
std::optional<int64_t> unit_under(const std::vector<Formula>& assumptions, const Sharded& sharded);

}  // namespace tkw::parallel
