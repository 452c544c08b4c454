#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/derive/derive.h"
#include "compiler/driver/record.h"
#include "compiler/solve/solve.h"

namespace tkw {

/// By dimension, the extents to plan for. Each combination gets the plan that suits it, and a launch takes the nearest.
using Sizes = std::map<std::string, std::vector<int64_t>>;

/// A checked kernel, and what each of its variants may rely on, in the order that a launch tries them.
struct KernelJob {
  const ir::Kernel* kernel = nullptr;
  std::vector<ir::Facts> variants;
  solve::Pins pins;
  std::map<std::string, std::string> defines;  ///< That it was checked with.
  std::optional<solve::Choice> choice;         ///< For its one variant, if that is settled. It fits.
  std::optional<int> stage;                    ///< Its number, if programs call it.
  Sizes sizes;  ///< Of a stage, in place of those of the `CodeOptions`, which are its program's.
  const derive::Derived* derived = nullptr;  ///< What has `kernel`, for reports.
};

enum class Output : uint8_t { Module, Llvm, Ir };

struct CodeOptions {
  std::string target = "sm_90a";
  std::vector<std::string> further_targets;  ///< A module also gets code for these, which a GPU tries in order,
  bool with_fallback = false;                ///< and then for the GPUs that can run none of them.
  Output output = Output::Module;
  std::string stop_after;  ///< With `Output::Ir`: the last pass to run, or empty for all.
  bool verify = false;     ///< Run the verifier after every pass.
  bool line_info = false;  ///< Emit `.file` and `.loc` directives.
  Sizes sizes;
  std::shared_ptr<const Record> tuning;  ///< Its entries come before the cost model.
};

struct PlannedVariant {
  solve::Plan plan;
  ir::Facts facts;
  std::vector<Formula> conditions;  ///< Those of the facts, and perhaps one on the shape.
};

/// A schedule and pins must hold for dense, aligned arguments, and for others they are dropped if they cannot. Throws
/// an `passes::Refusal` that names the constraints in conflict.
std::unique_ptr<solve::Solver> make_solver(const ir::Kernel& kernel, const ir::Facts& facts, const solve::Pins& pins,
                                           const Target& target, bool verify);

/// The variants of a kernel, in the order that a launch tries them. Throws as `make_solver` does.
std::vector<PlannedVariant> plan_kernel(const KernelJob& job, const Target& target, const CodeOptions& options,
                                        Diagnostics& diagnostics);
/// Only their plans.
std::vector<solve::Plan> plans_of(const KernelJob& job, const Target& target, const CodeOptions& options);

}  // namespace tkw
