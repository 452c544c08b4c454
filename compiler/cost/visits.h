#pragma once

#include <cstdint>
#include <vector>

#include "compiler/cost/shape.h"

namespace tkw::cost {

/// How often a launch runs each part of a kernel.
struct Visits {
  double workgroup_blocks = 0;  ///< That the work needs, as if the grid were not persistent.
  int cluster_size = 1;
  std::vector<double> counts;  ///< For each block of the IR: its runs for one workgroup, on average.
  double longest = 1;          ///< The steps of the busiest workgroup, over the average.
  double longest_pair = 2;     ///< The same for two neighbours together, which a persistent grid gives to one block.
};

/// Follows the scalar arithmetic of a few workgroups. The kernel has been through `bind`, and perhaps through the rest
/// of inference. A bound that comes from memory is taken to cut nothing off.
Visits count_visits(const ir::Kernel& kernel, const analysis::LaunchFacts& known, const Shape& shape);

/// Whether `op` is a loop of the source, as opposed to one by which a persistent grid walks its workgroups.
bool is_source_loop(const ir::Kernel& kernel, const ir::Op& op);

}  // namespace tkw::cost
