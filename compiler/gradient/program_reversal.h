#pragma once

#include "compiler/gradient/derivative.h"

namespace tkw::gradient {

/// The forward saves nothing. The backward runs again those stages whose results it needs, and then the backward of
/// each stage, from the last to the first. What a later stage would overwrite is copied to a *tape* meanwhile: a temp
/// with a further dimension for each loop around it.
Reversal reverse_program(source::Unit& unit, int program, const ReverseTask& task, const Sources& sources);

}  // namespace tkw::gradient
