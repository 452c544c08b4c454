#pragma once

#include <memory>
#include <vector>

#include "compiler/jit/jit.h"
#include "runtime/program/plan.h"

namespace tkw {

/// The exported programs of a compilation. Their stages are compiled as launches meet them, and may be joined.
std::vector<program::Callable> callables_of(const std::shared_ptr<Jit>& jit);

}  // namespace tkw
