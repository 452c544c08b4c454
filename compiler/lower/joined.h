#pragma once

#include <compare>
#include <optional>
#include <span>
#include <vector>

#include "compiler/lower/lower.h"

/// Several stages of a program as one persistent launch.
///
/// A block takes a ticket from a counter, runs the workgroup with that number, and comes back for another. Tickets go
/// through the stages in order, and a workgroup waits only for workgroups of earlier stages. Those are in the hands of
/// blocks that are running, so the launch ends however few of its blocks the GPU has room for.
namespace tkw::lower {

/// That the workgroups of one stage wait for those of an earlier one.
struct Link {
  int from = 0;
  int to = 0;
  /// Dimensions of the two grids whose positions correspond. Along those, a workgroup waits only for the ones that have
  /// some of its own positions.
  std::vector<std::pair<DimId, DimId>> dims;

  auto operator<=>(const Link&) const = default;
};

/// What a stage asks of each block of a joined launch.
struct Needs {
  int waves = 0;
  int registers = 0;  ///< For each thread.
  int shared_bytes = 0;
  int parameter_bytes = 0;

  /// What both ask together.
  Needs operator|(const Needs& other) const;
  /// How many such blocks a multiprocessor holds, which is 0 if they cannot be.
  int blocks_on(const Target& target) const;
};

/// Nothing if it cannot be joined. The plan was made under the directive `grid joined`.
std::optional<Needs> needs_of(const solve::Plan& plan);

struct JoinedStage {
  const solve::Plan& plan;
  const Signature& signature;
};

/// The kernel has the parameters and dimensions of all the stages, in order. Last come a vector of counters, which must
/// start as zeros, and its dimension, whose definition gives the extent.
KernelManifest lower_joined(Backend& backend, std::span<const JoinedStage> stages, std::span<const Link> links,
                            const Target& target, const Request& request);

}  // namespace tkw::lower
