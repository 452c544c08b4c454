#pragma once

#include <span>
#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/lower/joined.h"
#include "runtime/launch/binding.h"

namespace tkw {

/// A stage of a program, as sema left its kernel.
struct BoundKernel {
  const ir::Kernel& kernel;
  const Binding& binding;
};

/// What the workgroups of these stages must wait for if they run as one launch: whatever writes the memory that they
/// use, or uses the memory that they write. The links are in the order of the stages that wait.
std::vector<lower::Link> find_links(std::span<const BoundKernel> stages);

}  // namespace tkw
