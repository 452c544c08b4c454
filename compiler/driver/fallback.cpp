#include "compiler/driver/fallback.h"

#include <fmt/format.h>

#include <algorithm>

namespace tkw {

const Target& fallback_target() {
  static const Target target = [] {
    Target oldest = *find_target(target_names().front());
    for (const std::string_view name : target_names())
      oldest.shared_bytes = std::min(oldest.shared_bytes, find_target(name)->shared_bytes);
    return oldest;
  }();
  return target;
}

std::vector<PlannedVariant> plan_fallback(const KernelJob& job, const CodeOptions& options, Diagnostics& diagnostics) {
  try {
    return plan_kernel(job, fallback_target(), options, diagnostics);
  } catch (const passes::Refusal& refusal) {
    if (job.kernel->schedule.empty() && job.pins.empty()) {
      const Diagnostic& cause = refusal.diagnostic;
      diagnostics.warning(
          cause.kind, cause.loc,
          fmt::format("`{}` will run only on {}: on other GPUs {}", job.kernel->name, options.target, cause.message),
          fmt::format("make it fit, or name the target {}", options.target));
      return {};
    }
  }
  ir::Kernel unscheduled = *job.kernel;
  unscheduled.schedule.clear();
  return plan_fallback({&unscheduled, job.variants, {}, job.defines, {}, job.stage, job.sizes}, options, diagnostics);
}

}  // namespace tkw
