#pragma once

#include <map>
#include <set>
#include <vector>

#include "compiler/gradient/backpropagation.h"
#include "compiler/gradient/sweeps.h"

namespace tkw::gradient {

/// What reverse mode adds to a recurrence. One sweep finds its states again, and another, in reverse, their gradients.
/// With the tapes of both, the gradients of all steps are plain maths.
class Tapes {
 public:
  Tapes(Unrolled source, const std::set<int>& wrt);

  /// That of all steps, which reads its states from the tapes.
  Kernel graph() const;
  /// For each of its writes of a state, the tensor that has the gradient.
  std::map<ParamId, ParamId> incoming() const;
  /// As `write_sweeps`. `grown` has come from `graph`, and has the tensors of `task`.
  std::vector<Heading> sweeps(const Kernel& grown, const Backpropagation& task, const std::vector<ParamId>& spares,
                              std::set<ParamId>& needed) const;

  Unrolled unrolled;

 private:
  struct Gradient {
    Unrolled::State state;
    ParamId current;  ///< That of `after`.
    ParamId tape;
    ParamId end;  ///< That of `first`.
  };

  std::map<ParamId, ParamId> tapes_;  ///< By `before`.
  std::vector<Gradient> gradients_;
};

}  // namespace tkw::gradient
