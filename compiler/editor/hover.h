#pragma once

#include <string>

#include "compiler/editor/inference.h"

namespace tkw::editor {

/// A symbol's declaration as source, with the type that checking found.
std::string declaration_of(const Analysis& analysis, const Symbol& symbol);

/// Markdown about the word at `spot`, or nothing.
std::string hover_text(const Analysis& analysis, const Inferences& inferences, Spot spot);

}  // namespace tkw::editor
