#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "compiler/derive/half.h"

/// Makes other kernels of a graph that no one cut suits. Each then gets a cut of its own. `grouping.h` has two more
/// ways.
///
///     rows = sum(x, N);                          becomes     rows = sum(x, N);
///     columns = sum(x, M);                       and         columns = sum(x, M);
///
///     y = dot(bf16(gelu(dot(x, a, K))), b, H);   becomes     t = gelu(dot(x, a, K));
///                                                and         y = dot(t, b, H);
namespace tkw::derive {

struct Staging {
  enum class Gain : uint8_t { MoreWorkgroups, FewerRepeats, FewerPasses, FullerTiles };
  /// A dimension that must be a whole number of runs. Its kernel has two more: the runs, and the positions within one.
  struct Runs {
    DimId dim;
    /// A run's number is a position times `factor`, over `divisor`, which must be a multiple of that.
    Formula factor;
    Formula divisor;
  };

  /// A dimension that is cut into runs of any length, to give each workgroup one. Its kernels have two more, likewise.
  struct Shares {
    DimId dim;
    DimSet beside;  ///< Others that the same folds remove, and that give workgroups too.
  };

  Gain gain = Gain::MoreWorkgroups;
  std::vector<Half> kernels;  ///< In their order.
  std::vector<Parameter> temps;
  /// Each tile along these would compute again what the temps hold.
  DimSet repeats;
  int products = 0;  ///< That the source has. A cut with more computes some in several passes.
  std::optional<Runs> runs;
  std::optional<Shares> shares;
  /// Parameters of the source that must be given different memory.
  std::vector<std::pair<int, int>> apart;
};

/// The pairs of parameters to which a launch may give the same memory.
std::vector<std::pair<int, int>> aliases_of(const Kernel& graph);

/// `graph` without its other effects.
Kernel with_effects(Kernel graph, std::span<const OpId> kept);
/// Whether each effect is the one store to a tensor that nothing reads, so that any order gives the same.
bool commute(const Kernel& graph, std::span<const OpId> effects);

/// The ways to stage a graph with no constraint.
std::vector<Staging> stagings_of(const Kernel& graph);

}  // namespace tkw::derive
