#pragma once

#include <span>
#include <vector>

#include "runtime/program/plan.h"

namespace tkw::program {

/// The plan of a call of a kernel, from what `bind_items` gives. Each item is a stage.
///
/// Items that run the same variant share a launch. So that there are few, the largest item chooses its code first, and
/// every other takes that code if it can and it would not waste workgroups.
Plan plan_items(const Compile& compile, const Signature& signature, const Device& device, std::vector<Binding> items);

/// The one with the most elements. There must be one.
const Binding& largest_item(const Signature& signature, std::span<const Binding> items);

}  // namespace tkw::program
