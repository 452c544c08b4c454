#pragma once

#include <vector>

#include "compiler/jit/jit.h"
#include "compiler/jit/several_launches.h"
#include "runtime/program/plan.h"

namespace tkw {

/// Adds the launches of a kernel: just one, unless the cost model expects to gain by splitting a long fold with few
/// results. The temps between them are added to `expansion`.
void add_split_steps(Jit& jit, size_t kernel, const Device& device, const Binding& binding,
                     program::Expansion& expansion, std::vector<program::Step>& steps);

/// What the model expects those to take.
Verdict verdict_on_parts(Jit& jit, size_t kernel, const Device& device, const Binding& binding);

}  // namespace tkw
