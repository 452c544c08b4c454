#pragma once

#include <variant>
#include <vector>

#include "compiler/derive/cut.h"

namespace tkw::derive {

/// Why a graph has no loops for some cut: one of `dims` must stay whole, or if there is none then every dimension.
struct Tangle {
  DimSet dims;
  Note why;
};

struct Looped {
  Kernel kernel;
  std::vector<Note> notes;  ///< On its passes.
};

/// Writes a graph, which declares `cut`, with the loops that it then needs.
///
/// Each effect is done once and in order, within loops over its stepped dimensions. A fold over stepped dimensions gets
/// a loop of its own, with every other fold that can share it. Any other value is computed where it is used, in the
/// outermost loop that has its dimensions, and so again in each pass that needs it.
std::variant<Looped, Tangle> write_loops(Kernel graph, const Cut& cut, const std::vector<DimId>& order);

}  // namespace tkw::derive
