#pragma once

#include <optional>
#include <string>

#include "compiler/ir/kernel.h"

namespace tkw::derive {

using ir::Kernel;
using ir::Op;
using ir::Opcode;
using ir::OpId;
using ir::ValueId;

/// A sentence for reports, about a place in the source.
struct Note {
  SourceLoc loc;
  std::string text;
  bool holds_back = false;  ///< It says why something could not be cut.
};

/// Whether the source of a checked kernel says nothing of how to cut it.
bool is_unconstrained(const Kernel& kernel);

/// Whether it says no more than how to cut some dimensions, and so leaves loops or the other dimensions to this stage.
bool is_partly_constrained(const Kernel& kernel);

/// What in such a kernel shows how workgroups run it, so that it must stay as written. See `lift` for the rest.
std::optional<Note> obstacle_in(const Kernel& kernel, bool is_for_gradient = false);

/// The *graph* of a kernel that has no obstacle: one block, with branches as selections and masks, each value computed
/// once, every matrix product an `Mma`, and nothing dead.
Kernel graph_of(Kernel kernel);

}  // namespace tkw::derive
