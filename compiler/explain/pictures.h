#pragma once

#include "compiler/explain/markup.h"
#include "compiler/explain/report.h"

/// The pictures of a page, in HTML that the page's style lays out.
namespace tkw::explain {

Markup draw_figures(const std::vector<Figure>& figures);
Markup draw_timeline(const std::vector<Track>& tracks);
Markup draw_memory(const std::vector<Allocation>& allocations, int capacity);
Markup draw_bounds(const std::vector<Bound>& bounds);

/// The value of `data-line`, by which the page's script links everything that comes from one line of source.
std::string line_key(SourceLoc loc);

}  // namespace tkw::explain
