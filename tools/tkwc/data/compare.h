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

/// The root mean square of the values, without those such as -1e30 that stand for infinity.
double typical_magnitude(const HostTensor& tensor);

Comparison compare(const HostTensor& actual, const HostTensor& expected, ir::Allowance allowance);

}  // namespace tkw::tool
