#include "compiler/driver/plan_jobs.h"

#include <algorithm>
#include <set>

#include "compiler/driver/derivation.h"

namespace tkw {

std::vector<KernelJob> jobs_of(const Compilation& compilation, const program::Plan& plan, const CodeOptions& code) {
  std::vector<KernelJob> jobs;
  std::set<std::pair<size_t, std::vector<int64_t>>> seen;
  for (const program::Step& step : plan.steps) {
    if (!seen.emplace(step.kernel, step.binding.extents).second) continue;
    KernelJob& job = jobs.emplace_back(job_for_launch(compilation, step.kernel, step.binding, code));
    const ir::Kernel& kernel = *job.kernel;
    for (const DimId dim : kernel.dims.ids()) {
      if (!kernel[dim].extent && !kernel[dim].twin_of)
        job.sizes[kernel[dim].name] = {std::max<int64_t>(step.binding.extents[dim.index], 1)};
    }
  }
  return jobs;
}

}  // namespace tkw
