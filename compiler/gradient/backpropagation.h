#pragma once

#include <map>
#include <set>
#include <vector>

#include "compiler/gradient/storage.h"

namespace tkw::gradient {

struct Backpropagation {
  std::vector<OpId> ops;                ///< Those of the forward kernel.
  std::map<ParamId, ParamId> incoming;  ///< For each written tensor that has a gradient, the tensor that holds it.
  std::set<ParamId> wrt;
  bool is_deterministic = false;
  bool has_gaps = false;   ///< Of the incoming gradients; see `Adjoint`.
  bool keeps_all = false;  ///< See `ProductWriter`.
};

struct Gradients {
  struct Part {
    std::vector<ValueId> indices;
    ValueId value;  ///< It may lack dimensions of those.
  };

  /// For each of `wrt`, that of what it held before the launch. Unless a `Partition` says otherwise, one part has all.
  std::map<ParamId, std::vector<Part>> parts;
  DimSet sides;  ///< See `ProductWriter`.
};

/// Reverse mode: adds to a graph that has been through `forward_stores` the values of its gradients. Throws a
/// `Refusal`.
Gradients backpropagate(Algebra& b, Storage& storage, const Backpropagation& task);

}  // namespace tkw::gradient
