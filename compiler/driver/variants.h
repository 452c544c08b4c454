#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"
#include "compiler/solve/solve.h"
#include "compiler/support/diagnostics.h"

namespace tkw {

/// A checked kernel, and what each of its variants may rely on, in the order that a launch tries them.
struct KernelJob {
  const ir::Kernel* kernel = nullptr;
  std::vector<ir::Facts> variants;
  solve::Pins pins;
};

enum class Output : uint8_t { Module, Llvm, Ir };

struct CodeOptions {
  std::string target = "sm_90a";
  Output output = Output::Module;
  std::string stop_after;  ///< With `Output::Ir`: the last pass to run, or empty for all.
  bool verify = false;     ///< Run the verifier after every pass.
  bool line_info = false;  ///< Emit `.file` and `.loc` directives.
  /// By dimension, the extents to plan for. Each combination gets the plan that suits it, and a launch takes the
  /// nearest.
  std::map<std::string, std::vector<int64_t>> sizes;
};

/// The plans of a kernel's variants, in the order that a launch tries them. Throws an `infer::Refusal`.
std::vector<solve::Plan> plan_kernel(const KernelJob& job, const Target& target, const CodeOptions& options);

/// Runs `work` on a stack that is deep enough for these kernels, and reports the refusal that it throws, if any.
void run_inference(std::span<const KernelJob> jobs, Diagnostics& diagnostics, const std::function<void()>& work);

/// Solves and lowers each variant. Gives a module (manifest and PTX), or the text that `options.output` asks for; or
/// nothing, after reporting why.
std::optional<std::string> generate_code(std::span<const KernelJob> jobs, const CodeOptions& options,
                                         Diagnostics& diagnostics);

}  // namespace tkw
