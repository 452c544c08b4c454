#include "compiler/driver/variants.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/driver/fallback.h"
#include "compiler/driver/regions.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/symbols.h"
#include "compiler/lower/lower.h"
#include "compiler/passes/passes.h"
#include "compiler/support/deep_stack.h"
#include "runtime/module/entry_layout.h"
#include "runtime/module/error.h"
#include "runtime/module/fallback.h"
#include "runtime/module/forms.h"

namespace tkw {
namespace {

constexpr size_t kShortKernel = 256;
constexpr size_t kBaseStack = size_t{8} << 20;
constexpr size_t kStackPerOp = 4096;

void check_pass_name(const std::string& name) {
  if (name.empty() || std::ranges::count(passes::all_passes(), name, &passes::Pass::name) > 0) return;
  std::vector<std::string_view> names = {"sema", "derive"};
  for (const passes::Pass& pass : passes::all_passes()) names.push_back(pass.name);
  throw Error(fmt::format("there is no pass '{}': the passes are {}", name, fmt::join(names, ", ")));
}

void check_sizes(std::span<const KernelJob> jobs, const program::Definitions& programs, const CodeOptions& options) {
  for (const auto& size : options.sizes) {
    const auto in_kernel = [&](const KernelJob& job) { return !job.stage && find_dim(*job.kernel, size.first); };
    const auto in_program = [&](const auto& program) {
      return program->is_exported && std::ranges::count(program->signature.dims, size.first, &Dimension::name) > 0;
    };
    if (std::ranges::none_of(jobs, in_kernel) && std::ranges::none_of(programs, in_program))
      throw Error(fmt::format("a size is given for '{}', but no kernel has that dimension", size.first));
  }
}

/// Printed IR has had its choices made so far, so the remaining passes take their first options, or those pinned.
ir::Kernel resume(const KernelJob& job, const Target& target, const CodeOptions& options) {
  ir::Kernel kernel = *job.kernel;
  check_pass_name(kernel.progress.after);
  const analysis::LaunchFacts known(kernel, job.variants.front(), ir::first_of_each(kernel));
  passes::Context context{target, known, passes::Choices(job.pins)};
  passes::run_pipeline(kernel, context, options.stop_after, /*verify=*/true);
  return kernel;
}

std::string print_plans(std::span<const KernelJob> jobs, const Target& target, const CodeOptions& options,
                        Diagnostics& diagnostics) {
  std::vector<std::string> texts;
  for (const KernelJob& job : jobs) {
    if (!job.kernel->progress.after.empty()) {
      texts.push_back(ir::print(resume(job, target, options)));
      continue;
    }
    for (PlannedVariant& variant : plan_kernel(job, target, options, diagnostics)) {
      const auto number = std::ranges::find(job.variants, variant.facts) - job.variants.begin();
      variant.plan.kernel.progress.variant = static_cast<int>(number);
      texts.push_back(ir::print(variant.plan.kernel));
    }
  }
  return fmt::format("{}", fmt::join(texts, "\n"));
}

void check_parameter_space(const ir::Kernel& kernel, const Signature& signature, const Variant& variant) {
  const int64_t bytes = parameter_bytes(signature, variant);
  if (bytes <= kMostParameterBytes) return;
  throw passes::Refusal(
      Diag::LimitExceeded, kernel.loc,
      fmt::format("a launch of `{}` needs {} bytes of parameters, and the limit is {}", kernel.name, bytes,
                  kMostParameterBytes),
      "split the kernel, or pass several tensors as one: each takes an address, strides and maybe tensor maps");
}

/// A module that takes kernels one at a time.
class ModuleBuilder {
 public:
  ModuleBuilder(const Target& target, const CodeOptions& options, Diagnostics& diagnostics)
      : target_(target), options_(options), diagnostics_(diagnostics) {}

  bool empty() const { return manifest_.kernels.empty(); }

  /// `where` continues "this kernel will be slow", for the warning that it had to make concessions.
  void add(const KernelJob& job, std::span<const PlannedVariant> variants, std::string_view where) {
    if (variants.empty()) return;
    const ir::Kernel& source = *job.kernel;
    const solve::Plan& first = variants[0].plan;
    KernelManifest& kernel =
        manifest_.kernels.emplace_back(KernelManifest{signature_of(source, first.known.symbols()), {}, job.stage});
    if (const std::optional<Diagnostic>& obstacle = first.concession) {
      diagnostics_.warning(obstacle->kind, obstacle->loc,
                           fmt::format("this kernel will be slow{}: at full speed {}", where, obstacle->message),
                           obstacle->remedy);
    }
    for (const PlannedVariant& variant : variants) {
      const std::string entry = fmt::format("{}{}_{}", as_identifier(source.name, '$'),
                                            job.stage ? fmt::format("${}", *job.stage) : "", kernel.variants.size());
      kernel.variants.push_back(lower::lower(backend_, variant.plan, target_,
                                             {entry, diagnostics_.sources, options_.line_info, job.stage.has_value()}));
      kernel.variants.back().conditions = variant.conditions;
      check_parameter_space(source, kernel.signature, kernel.variants.back());
    }
  }

  /// `fallback` is the module for it to carry, or empty.
  std::string finish(const program::Definitions& programs = {}, std::string_view fallback = {}) {
    manifest_.programs = programs;
    backend_.optimise();
    if (options_.output == Output::Llvm) return backend_.llvm_text();
    manifest_.has_fallback = !fallback.empty();
    return write_manifest(manifest_) + backend_.ptx() + (fallback.empty() ? "" : embed_fallback(fallback));
  }

 private:
  const Target& target_;
  const CodeOptions& options_;
  Diagnostics& diagnostics_;
  lower::Backend backend_{target_.name, target_.ptx_version};
  Manifest manifest_{.target = std::string(target_.name)};
};

std::string lower_plans(std::span<const KernelJob> jobs, const program::Definitions& programs, const Target& target,
                        const CodeOptions& options, Diagnostics& diagnostics) {
  ModuleBuilder module(target, options, diagnostics);
  for (const KernelJob& job : jobs) module.add(job, plan_kernel(job, target, options, diagnostics), "");
  if (options.output != Output::Module) return module.finish(programs);
  // Each module carries the one to try next.
  std::string carried;
  if (options.with_fallback) {
    ModuleBuilder fallback(fallback_target(), options, diagnostics);
    for (const KernelJob& job : jobs)
      fallback.add(job, plan_fallback(job, options, diagnostics), " on GPUs other than " + options.target);
    if (!fallback.empty()) carried = fallback.finish();
  }
  for (auto name = options.further_targets.rbegin(); name != options.further_targets.rend(); ++name) {
    const Target& further = *find_target(*name);
    ModuleBuilder other(further, options, diagnostics);
    for (const KernelJob& job : jobs) other.add(job, plan_kernel(job, further, options, diagnostics), " on " + *name);
    carried = other.finish({}, carried);
  }
  return module.finish(programs, carried);
}

}  // namespace

void run_inference(std::span<const ir::Kernel> kernels, Diagnostics& diagnostics, const std::function<void()>& work) {
  const auto attempt = [&] {
    try {
      work();
    } catch (const passes::Refusal& refusal) {
      diagnostics.report(refusal.diagnostic);
    }
  };
  // Analyses and lowering recurse from a value to its operands, so the longest kernel sets the depth.
  size_t longest = 0;
  for (const ir::Kernel& kernel : kernels) longest = std::max<size_t>(longest, kernel.ops.size());
  longest <= kShortKernel ? attempt() : run_with_stack(kBaseStack + (longest * kStackPerOp), attempt);
}

std::string generate_code(std::span<const KernelJob> jobs, const CodeOptions& options, Diagnostics& diagnostics,
                          const program::Definitions& programs) {
  check_pass_name(options.stop_after);
  check_sizes(jobs, programs, options);
  const Target& target = *find_target(options.target);
  return options.output == Output::Ir ? print_plans(jobs, target, options, diagnostics)
                                      : lower_plans(jobs, programs, target, options, diagnostics);
}

}  // namespace tkw
