#pragma once

#include <optional>

#include "compiler/derive/graph.h"

namespace tkw::derive {

/// The subscript `@outer * n + @inner`, where `inner` has the constant extent `n`. No two pairs of positions meet.
struct Blocked {
  DimId outer;
  DimId inner;
  ValueId outer_position;
  ValueId inner_position;
};

std::optional<Blocked> as_blocked(const Kernel& kernel, ValueId index);

}  // namespace tkw::derive
