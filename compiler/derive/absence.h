#pragma once

#include <span>
#include <vector>

#include "compiler/derive/folds.h"

namespace tkw::derive {

/// An element is absent where `condition` has the value `truth`.
struct Absence {
  ValueId condition;
  bool truth = false;

  auto operator<=>(const Absence&) const = default;
};

/// The conditions that choose the identity of each of `folds`, which share a pass over `over`, and so may become its
/// `where`. It leaves out those that would cost as much to test as the steps that they save.
std::vector<Absence> absences_in(const Kernel& graph, std::span<const OpId> folds, DimSet over, Ranks& ranks);

/// The operations that compute `values` and have any of `dims`, as far back as they have.
std::vector<OpId> slice_along(const Kernel& graph, std::vector<ValueId> values, DimSet dims);

}  // namespace tkw::derive
