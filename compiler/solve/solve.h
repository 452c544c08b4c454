#pragma once

#include <optional>
#include <string_view>

#include "compiler/infer/context.h"

namespace tkw::solve {

struct Problem {
  const ir::Kernel& kernel;
  const Target& target;
  const ir::Facts& facts;
  std::string_view stop_after;  ///< The last pass to show, or empty for all.
  bool verify = false;          ///< Run the verifier after every pass.
};

/// A kernel that inference has finished with, and what it relies on.
struct Plan {
  ir::Kernel kernel;
  infer::Knowledge known;
  /// Why it had to spill or to give up pipelining, if it did.
  std::optional<Diagnostic> concession;
  std::vector<infer::Remark> remarks;
};

/// Searches the `tune` symbols and the choices of inference for a plan that fits the target. Throws an
/// `infer::Refusal` if it finds none.
Plan solve(const Problem& problem);

}  // namespace tkw::solve
