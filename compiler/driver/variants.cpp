#include "compiler/driver/variants.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/driver/conditions.h"
#include "compiler/driver/specialise.h"
#include "compiler/infer/passes.h"
#include "compiler/ir/printer.h"
#include "compiler/lower/lower.h"
#include "compiler/solve/chosen.h"
#include "compiler/support/deep_stack.h"
#include "runtime/module/error.h"

namespace tkw {
namespace {

constexpr size_t kShortKernel = 256;
constexpr size_t kBaseStack = size_t{8} << 20;
constexpr size_t kStackPerOp = 4096;

void check_pass_name(const std::string& name) {
  if (name.empty() || std::ranges::count(infer::passes(), name, &infer::Pass::name) > 0) return;
  std::vector<std::string_view> names = {"sema"};
  for (const infer::Pass& pass : infer::passes()) names.push_back(pass.name);
  throw Error(fmt::format("there is no pass '{}': the passes are {}", name, fmt::join(names, ", ")));
}

/// A schedule and pins must hold for dense, aligned arguments. For others they are dropped if they cannot.
solve::Plan plan_variant(const ir::Kernel& kernel, const ir::Facts& facts, solve::Pins pins, const Target& target,
                         const CodeOptions& options) {
  const auto plan = [&](const ir::Kernel& source, const ir::Facts& given) {
    return solve::solve({source, target, given, options.stop_after, options.verify, pins});
  };
  try {
    return plan(kernel, facts);
  } catch (const infer::Refusal&) {
    ir::Facts dense = facts_ahead_of_time(kernel).front();
    dense.extents = facts.extents;
    if ((kernel.schedule.empty() && pins.empty()) || dense == facts) throw;
    plan(kernel, dense);
    ir::Kernel unscheduled = kernel;
    unscheduled.schedule.clear();
    pins.clear();
    return plan(unscheduled, facts);
  }
}

std::string print_plans(std::span<const KernelJob> jobs, const Target& target, const CodeOptions& options) {
  std::vector<std::string> texts;
  for (const KernelJob& job : jobs) {
    for (const solve::Plan& plan : plan_kernel(job, target, options)) texts.push_back(ir::print(plan.kernel));
  }
  return fmt::format("{}", fmt::join(texts, "\n"));
}

std::string lower_plans(std::span<const KernelJob> jobs, const Target& target, const CodeOptions& options,
                        Diagnostics& diagnostics) {
  lower::Backend backend(target.name, target.ptx_version);
  Manifest manifest{.target = std::string(target.name)};
  for (const KernelJob& job : jobs) {
    const std::vector<solve::Plan> plans = plan_kernel(job, target, options);
    KernelManifest& kernel =
        manifest.kernels.emplace_back(KernelManifest{signature_of(*job.kernel, plans[0].known.symbols())});
    if (const std::optional<Diagnostic>& obstacle = plans[0].concession) {
      diagnostics.warning(obstacle->kind, obstacle->loc, "this kernel will be slow: at full speed " + obstacle->message,
                          obstacle->remedy);
    }
    for (size_t i = 0; i < plans.size(); ++i) {
      const std::string entry = fmt::format("{}_{}", job.kernel->name, i);
      kernel.variants.push_back(lower::lower(backend, plans[i], target, entry, diagnostics.sources, options.line_info));
      kernel.variants.back().conditions = conditions_of(*job.kernel, job.variants[i]);
    }
  }
  backend.optimise();
  return options.output == Output::Llvm ? backend.llvm_text() : write_manifest(manifest) + backend.ptx();
}

}  // namespace

/// All variants take the symbols of the first, since results may show them.
std::vector<solve::Plan> plan_kernel(const KernelJob& job, const Target& target, const CodeOptions& options) {
  ir::Kernel kernel = *job.kernel;
  const solve::Pins pins = solve::take_choices(kernel, target, job.pins);
  std::vector<solve::Plan> plans;
  for (const ir::Facts& facts : job.variants) {
    plans.push_back(plan_variant(kernel, facts, pins, target, options));
    for (const ir::SymbolId id : kernel.symbols.ids()) kernel.symbols[id].domain = {plans[0].known.symbols()[id.index]};
  }
  return plans;
}

void run_inference(std::span<const KernelJob> jobs, Diagnostics& diagnostics, const std::function<void()>& work) {
  const auto guarded = [&] {
    try {
      work();
    } catch (const infer::Refusal& refusal) {
      diagnostics.report(refusal.diagnostic);
    }
  };
  // Analyses and lowering recurse from a value to its operands, so the longest kernel sets the depth.
  size_t longest = 0;
  for (const KernelJob& job : jobs) longest = std::max<size_t>(longest, job.kernel->ops.size());
  longest <= kShortKernel ? guarded() : run_with_stack(kBaseStack + (longest * kStackPerOp), guarded);
}

std::optional<std::string> generate_code(std::span<const KernelJob> jobs, const CodeOptions& options,
                                         Diagnostics& diagnostics) {
  check_pass_name(options.stop_after);
  const Target& target = *find_target(options.target);
  std::optional<std::string> text;
  run_inference(jobs, diagnostics, [&] {
    text = options.output == Output::Ir ? print_plans(jobs, target, options)
                                        : lower_plans(jobs, target, options, diagnostics);
  });
  return text;
}

}  // namespace tkw
