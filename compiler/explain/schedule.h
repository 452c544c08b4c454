#pragma once

#include <span>
#include <string>

#include "compiler/driver/variants.h"

namespace tkw::explain {

/// The choices of `plans[0]` as a `schedule` block. Put at the end of the kernel, after its own blocks or in their
/// place, it gives the same `plans`: each directive is tried, and one that would change any of them is a comment.
/// The `other_forms` of a kernel with optional tensors would get the same block, so their plans count too.
std::string schedule_of(const KernelJob& job, std::span<const solve::Plan> plans,
                        std::span<const KernelJob> other_forms, const Target& target, const CodeOptions& options);

}  // namespace tkw::explain
