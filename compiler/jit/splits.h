#pragma once

#include <memory>
#include <vector>

#include "compiler/jit/jit.h"
#include "runtime/program/plan.h"

namespace tkw {

/// The launches of a kernel: just one, unless the cost model expects to gain by splitting a long fold with few results.
/// The temps between them are added to `expansion`.
std::vector<program::Step> steps_of(Jit& jit, size_t kernel, const Device& device, const Binding& binding,
                                    program::Expansion& expansion);

/// The same, for any stage.
program::Compile compile_with(std::shared_ptr<Jit> jit, size_t kernel);

}  // namespace tkw
