#pragma once

#include <vector>

#include "compiler/explain/report.h"

namespace tkw::explain {

/// For each register layout: the lane that holds each element of a corner, and the wave that holds each part.
std::vector<Figure> lane_figures(const ir::Kernel& kernel);
/// For each shared layout: the bank at which each vector of a corner starts, and would without the swizzle.
std::vector<Figure> bank_figures(const ir::Kernel& kernel);

}  // namespace tkw::explain
