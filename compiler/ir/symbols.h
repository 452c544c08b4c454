#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/kernel.h"

/// For work that comes before the solver, or needs none: each `tune` symbol stands for the first value of its domain,
/// whether or not `require` allows that.
namespace tkw::ir {

std::vector<int64_t> first_of_each(const Kernel& kernel);
Formula with_first_symbols(const Kernel& kernel, const Formula& formula);

}  // namespace tkw::ir
