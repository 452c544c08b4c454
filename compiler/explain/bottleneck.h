#pragma once

#include "compiler/explain/report.h"
#include "compiler/explain/resizing.h"

namespace tkw::explain {

/// What a plan's time goes to, by the cost model.
struct Bottleneck {
  std::vector<Section::Row> summary;  ///< The bound, the distance from the best possible, and the costliest line.
  Section lines;
  std::optional<passes::Remark> remark;  ///< If that distance is large.
};

/// Without a `resizer`, no remedy names other tile sizes.
Bottleneck bottleneck_of(const solve::Plan& plan, const Target& target, const Sources& sources, const Resizer* resizer);

}  // namespace tkw::explain
