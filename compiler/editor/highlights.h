#pragma once

#include <vector>

#include "compiler/editor/analysis.h"

namespace tkw::editor {

/// What decides a word's colour, and its icon among completions.
enum class Category : uint8_t {
  Comment,
  String,
  Number,
  Keyword,
  Type,
  Dimension,
  Function,
  Parameter,
  Constant,
  Value
};

Category category_of(const Symbol& symbol);

/// A stretch of one line that an editor colours.
struct Highlight {
  Position start;
  int length = 0;
  Category category = Category::Value;
};

/// Of the main file, in order.
std::vector<Highlight> highlights_of(const Analysis& analysis);

}  // namespace tkw::editor
