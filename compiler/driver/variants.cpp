#include "compiler/driver/variants.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/driver/regions.h"
#include "compiler/infer/passes.h"
#include "compiler/ir/printer.h"
#include "compiler/lower/lower.h"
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

void check_sizes(std::span<const KernelJob> jobs, const CodeOptions& options) {
  for (const auto& size : options.sizes) {
    if (std::ranges::none_of(jobs, [&](const KernelJob& job) { return bool(find_dim(*job.kernel, size.first)); }))
      throw Error(fmt::format("a size is given for '{}', but no kernel has that dimension", size.first));
  }
}

std::string print_plans(std::span<const KernelJob> jobs, const Target& target, const CodeOptions& options,
                        Diagnostics& diagnostics) {
  std::vector<std::string> texts;
  for (const KernelJob& job : jobs) {
    for (const PlannedVariant& variant : plan_kernel(job, target, options, diagnostics))
      texts.push_back(ir::print(variant.plan.kernel));
  }
  return fmt::format("{}", fmt::join(texts, "\n"));
}

std::string lower_plans(std::span<const KernelJob> jobs, const Target& target, const CodeOptions& options,
                        Diagnostics& diagnostics) {
  lower::Backend backend(target.name, target.ptx_version);
  Manifest manifest{.target = std::string(target.name)};
  for (const KernelJob& job : jobs) {
    const std::vector<PlannedVariant> variants = plan_kernel(job, target, options, diagnostics);
    const solve::Plan& first = variants[0].plan;
    KernelManifest& kernel =
        manifest.kernels.emplace_back(KernelManifest{signature_of(*job.kernel, first.known.symbols())});
    if (const std::optional<Diagnostic>& obstacle = first.concession) {
      diagnostics.warning(obstacle->kind, obstacle->loc, "this kernel will be slow: at full speed " + obstacle->message,
                          obstacle->remedy);
    }
    for (const PlannedVariant& variant : variants) {
      const std::string entry = fmt::format("{}_{}", job.kernel->name, kernel.variants.size());
      kernel.variants.push_back(
          lower::lower(backend, variant.plan, target, entry, diagnostics.sources, options.line_info));
      kernel.variants.back().conditions = variant.conditions;
    }
  }
  backend.optimise();
  return options.output == Output::Llvm ? backend.llvm_text() : write_manifest(manifest) + backend.ptx();
}

}  // namespace

void run_inference(std::span<const ir::Kernel> kernels, Diagnostics& diagnostics, const std::function<void()>& work) {
  const auto attempt = [&] {
    try {
      work();
    } catch (const infer::Refusal& refusal) {
      diagnostics.report(refusal.diagnostic);
    }
  };
  // Analyses and lowering recurse from a value to its operands, so the longest kernel sets the depth.
  size_t longest = 0;
  for (const ir::Kernel& kernel : kernels) longest = std::max<size_t>(longest, kernel.ops.size());
  longest <= kShortKernel ? attempt() : run_with_stack(kBaseStack + (longest * kStackPerOp), attempt);
}

std::string generate_code(std::span<const KernelJob> jobs, const CodeOptions& options, Diagnostics& diagnostics) {
  check_pass_name(options.stop_after);
  check_sizes(jobs, options);
  const Target& target = *find_target(options.target);
  return options.output == Output::Ir ? print_plans(jobs, target, options, diagnostics)
                                      : lower_plans(jobs, target, options, diagnostics);
}

}  // namespace tkw
