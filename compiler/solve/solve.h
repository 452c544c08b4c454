#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/infer/context.h"
#include "compiler/solve/estimate.h"
#include "compiler/solve/pins.h"

namespace tkw::solve {

struct Problem {
  const ir::Kernel& kernel;
  const Target& target;
  const ir::Facts& facts;
  std::string_view stop_after;  ///< The last pass to show, or empty for all.
  bool verify = false;          ///< Run the verifier after every pass.
  Pins pins;                    ///< The options that the plan must take.
};

/// One point of the search.
struct Candidate {
  std::vector<int64_t> symbols;  ///< A value for each `tune` symbol.
  Pins pins;                     ///< The options that it takes in place of a pass's first.
  std::optional<Estimate> estimate;
  std::optional<Diagnostic> refusal;  ///< Why it does not fit, if it does not.
  bool inferred = false;              ///< If not, the estimate is the rough one that comes before inference.
};

/// A kernel that inference has finished with, and what it relies on.
struct Plan {
  ir::Kernel kernel;
  infer::Knowledge known;
  /// Why it had to spill or to give up pipelining, if it did.
  std::optional<Diagnostic> concession;
  std::vector<infer::Remark> remarks;

  Estimate estimate;
  std::vector<int64_t> extents;  ///< That the estimates assume, for each dimension that the source declares.
  std::vector<infer::Choices::Decision> decisions;  ///< Every choice that passes made for this plan.
  std::vector<Candidate> candidates;                ///< All that were considered, this plan's first.
};

/// Searches the `tune` symbols and the choices of inference for a plan that fits the target. Throws an
/// `infer::Refusal` if it finds none.
Plan solve(const Problem& problem);

}  // namespace tkw::solve
