#include "compiler/driver/derived_source.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "compiler/source/unit.h"

namespace tkw {
namespace {

/// Whether sema, given the text of a derived kernel, would prove what deriving it ensured: that no symbol shows in a
/// result.
bool is_provable(const ir::Kernel& kernel) {
  Diagnostics diagnostics;
  const sema::Checked checked = sema::check({.path = "<derived>", .text = source::print({{kernel}})}, diagnostics);
  return !diagnostics.has_errors() && std::ranges::none_of(checked.kernels[0].symbols, &ir::Symbol::unproved);
}

/// If the solver would not be free to choose among the symbols' values again, they keep those of its first plan.
ir::Kernel kernel_to_print(const KernelJob& job, const CodeOptions& options) {
  ir::Kernel kernel = *job.kernel;
  if (job.derived == nullptr || !job.derived->is_cut || is_provable(kernel)) return kernel;
  const solve::Plan plan = plans_of(job, *find_target(options.target), options).front();
  for (const ir::SymbolId id : kernel.symbols.ids()) kernel.symbols[id].domain = {plan.known.symbols()[id.index]};
  return kernel;
}

}  // namespace

std::string derived_source(const Compilation& compilation, const CodeOptions& options) {
  if (std::ranges::any_of(compilation.kernels(), [](const ir::Kernel& each) { return !each.progress.after.empty(); }))
    throw Error("passes have run on this IR, so it has no source");
  const std::vector<KernelJob> jobs = compilation.jobs(options);
  std::string text;
  compilation.infer([&](Diagnostics& diagnostics) {
    std::deque<ir::Kernel> kernels;
    std::map<int, const ir::Kernel*> stages;
    for (const KernelJob& job : jobs) {
      // The file's own kernels come first, so that they keep their names.
      const int number = job.stage ? *job.stage : static_cast<int>(kernels.size() - jobs.size());
      stages[number] = &kernels.emplace_back(kernel_to_print(job, options));
    }
    text = source::print(source::unit_of(stages, compilation.library()->programs, diagnostics.sources));
  });
  return text;
}

}  // namespace tkw
