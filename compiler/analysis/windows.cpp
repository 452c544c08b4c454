#include "compiler/analysis/windows.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/directives.h"
#include "compiler/analysis/load_vectors.h"

namespace tkw::analysis {
namespace {

/// The rest of a tile must give each lane of a wave a few elements.
constexpr int64_t kFewestKept = 2 * kLanes;
/// Of all the windows of a tile together.
constexpr int64_t kMostElements = 64;

/// Without padding, so that the answer is the same before and after `pad`.
int64_t elements_of(const Kernel& kernel, DimSet dims) {
  int64_t elements = 1;
  for (const DimId dim : dims) elements = std::min<int64_t>(elements * kernel[dim].size, INT32_MAX);
  return elements;
}

DimSet short_folded_dims(const Kernel& kernel, std::span<const OpId> ops) {
  DimSet dims;
  DimSet barred;
  for (const OpId id : ops) {
    const Op& op = kernel[id];
    if (op.code == Opcode::Reduce) {
      for (const DimId dim : op.attributes.dims) dims |= kernel[dim].size <= kLongestWindow ? DimSet{dim} : DimSet();
    } else if (op.code != Opcode::Load && !is_elementwise(op.code) && !is_leaf(op.code)) {
      barred |= span_of(kernel, op);
    }
  }
  dims = dims - barred;
  for (const OpId id : ops) {
    const DimSet span = kernel[id].code == Opcode::Reduce ? span_of(kernel, kernel[id]) : DimSet();
    if (elements_of(kernel, span - dims) < kFewestKept || elements_of(kernel, span & dims) > kMostElements)
      barred |= span;
  }
  return dims - barred;
}

}  // namespace

Windows windows_of(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing) {
  // Products and the author have their own claims on the threads.
  if (any_op(kernel, is(Opcode::Mma)) || find_directive(kernel, Directive::Kind::Wave) != nullptr ||
      std::ranges::any_of(kernel.dims, [](const Dim& dim) { return dim.wave_by.has_value(); }))
    return {};
  const Structure structure(kernel);
  Windows windows{short_folded_dims(kernel, structure.ops())};
  for (const OpId id : structure.ops()) {
    const Op& load = kernel[id];
    if (load.code != Opcode::Load || (span_of(kernel, load) & windows.dims).empty()) continue;
    const std::vector<DimId> order = memory_order(kernel, known, indexing, load);
    for (const Slide& slide : slides_of(kernel, indexing, load, order)) {
      const auto [window, along] =
          windows.dims.contains(slide.from) ? std::pair(slide.from, slide.onto) : std::pair(slide.onto, slide.from);
      const int run = kernel[window].size > 4 ? 4 : 2;
      // One run takes all the registers that there are to spare.
      if (windows.runs.empty() && slide.onto != order[0] && std::abs(slide.steps) == 1 &&
          windows.dims.contains(window) && !windows.dims.contains(along) && kernel[along].size % run == 0)
        windows.runs[along] = run;
    }
  }
  return windows;
}

}  // namespace tkw::analysis
