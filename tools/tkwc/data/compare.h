#pragma once

#include <cstdint>
#include <string>

#include "compiler/ir/precision.h"
#include "tools/tkwc/data/host_tensor.h"

namespace tkw::tool {

struct Comparison {
  int64_t elements = 0;
  int64_t wrong = 0;
  double worst = 0;      ///< The largest error, as a part of the error allowed.
  std::string examples;  ///< A line for each of the first wrong elements.
};

/// Within `ir::allowance_of` that tolerance.
Comparison compare(const HostTensor& actual, const HostTensor& expected, double tolerance);

}  // namespace tkw::tool
