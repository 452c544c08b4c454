#pragma once

#include <set>
#include <string>

#include "compiler/editor/analysis.h"

/// These look through the open files and the workspace's folders, and throw an `Error` if those are too large.
namespace tkw::editor {

/// Every place that names a symbol, its declaration included.
std::set<Location> references_to(const Workspace& workspace, const Analysis& analysis, const Symbol& symbol);

/// The places to write `name`. Throws an `Error` if it is no name, or if any file would then mean something else.
std::set<Location> places_to_rename(const Workspace& workspace, const Analysis& analysis, const Symbol& symbol,
                                    const std::string& name);

}  // namespace tkw::editor
