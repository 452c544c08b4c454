#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/editor/analysis.h"

namespace tkw::editor {

/// What compiling the kernels of an `Analysis` adds to it.
struct Inferences {
  std::vector<Mark> marks;                                  ///< Missed fast paths, and kernels that do not fit.
  std::map<const Symbol*, std::vector<std::string>> facts;  ///< Lines of Markdown: homes, cuts, chosen values.
  std::map<const Symbol*, std::string> premises;            ///< For each kernel, what those are for.
};

/// Takes as long as compiling does, but stops between kernels once `is_stale` holds.
Inferences infer(const Analysis& analysis, const std::string& target, const std::function<bool()>& is_stale);

}  // namespace tkw::editor
