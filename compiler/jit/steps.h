#pragma once

#include <memory>
#include <vector>

#include "compiler/jit/jit.h"
#include "runtime/program/plan.h"

namespace tkw {

/// The launches that do the work of one kernel. Before its own, which `splits.h` may make several, come copies of the
/// inputs that it would read many times from misaligned rows. The temps are added to `expansion`.
std::vector<program::Step> steps_of(Jit& jit, size_t kernel, const Device& device, const Binding& binding,
                                    program::Expansion& expansion);

/// The same, for any stage.
program::Compile compile_with(std::shared_ptr<Jit> jit, size_t kernel);

}  // namespace tkw
