#pragma once

#include <string>

#include "compiler/explain/report.h"

namespace tkw::explain {

std::string render_text(const Report& report);
/// One page that loads nothing else.
std::string render_html(const Report& report);

inline constexpr const char* kRooflineNote =
    "What each would take alone, by the cost model. They overlap, and nothing here is measured.";

/// A line's number, after its file's name unless that is the first file. Empty for nowhere.
std::string line_text(const Sources& sources, SourceLoc loc);

}  // namespace tkw::explain
