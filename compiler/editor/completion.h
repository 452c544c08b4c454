#pragma once

#include <string>
#include <vector>

#include "compiler/editor/highlights.h"

namespace tkw::editor {

struct Completion {
  std::string label;
  Category category = Category::Keyword;
  std::string detail;
};

/// What could be written at a cursor, the likeliest first. The editor narrows it by what is typed already.
std::vector<Completion> completions_at(const Analysis& analysis, Position position);

}  // namespace tkw::editor
