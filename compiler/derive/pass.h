#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "compiler/derive/absence.h"
#include "compiler/derive/rescale.h"
#include "compiler/derive/scope.h"

namespace tkw::derive {

/// A graph, and the kernel with loops that is being made of it.
struct Translation {
  const Kernel& graph;
  Kernel& kernel;
  DimSet units;  ///< No tile of the kernel has these.
  const std::map<OpId, Rescaling>& rescalings;
  /// What stands for a value of the graph in a scope. It is computed now unless the scope can see it already.
  std::function<ValueId(ValueId, Scope&)> value;
  std::vector<Note> notes;

  ir::Type type_of(ValueId of) const { return {graph.type(of).element, graph.type(of).dims - units}; }
  /// Gives `made` the name that `like` has in the graph, unless it has one.
  ValueId named(ValueId made, ValueId like) const;
};

/// Adds a step of each fold to the loops from `inner` out to just within `outer`, under a `where` for each absence.
/// Gives what stands for their results once those loops have ended. A fold that these loops do not step through is done
/// whole at each step, and `inner` gets its result.
std::map<ValueId, ValueId> write_steps(Translation& translation, Scope& outer, Scope& inner,
                                       std::span<const OpId> folds, std::span<const Absence> absences);

/// A step of a scan along the one dimension of `loop`, which carries the total of the earlier steps.
std::vector<ValueId> write_scan(const Translation& translation, Scope& loop, const Op& scan);

}  // namespace tkw::derive
