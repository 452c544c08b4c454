#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// How the loads of a graph are ordered against its effects, which are numbered from 0.
class Ordering {
 public:
  Ordering(const Kernel& graph, DimSet stepped);

  const std::vector<OpId>& effects() const { return effects_; }
  /// How many effects must be done before a value can be computed, since it reads what they may write.
  size_t awaited_by(ValueId value) const { return awaited_[value.index]; }
  /// The same for just the passes that an effect needs, since those cannot share a loop with an earlier effect.
  size_t awaited_by_passes(OpId effect) const;
  /// The loads of which this effect is the first that may overwrite what they read.
  const std::vector<OpId>& loads_before(size_t effect) const { return overwritten_[effect]; }

  /// The dimensions of an access in `kernel` that has changed places with another to the same memory, if
  /// any has. `origins` has the operation of the graph that each access is a copy of.
  std::optional<DimSet> misplaced(const Kernel& kernel, const std::map<OpId, OpId>& origins) const;

 private:
  const Kernel& graph_;
  std::vector<OpId> effects_;
  std::vector<size_t> awaited_;
  std::vector<size_t> awaited_by_passes_;
  std::vector<std::vector<OpId>> overwritten_;
  std::map<OpId, int> places_;  ///< Of the accesses, in program order.
};

}  // namespace tkw::derive
