#include "compiler/explain/pictures.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

std::string placed(double begin, double length, double whole) {
  return fmt::format("left:{:.3f}%;width:{:.3f}%", 100 * begin / whole, 100 * length / whole);
}

Markup bar_row(const Markup& name, const Markup& bars, const Markup& figure = {}) {
  return tag("div", {{"class", "row"}}, tag("span", name) + tag("div", bars) + tag("span", figure));
}

Markup draw_grid(const CellGrid& grid) {
  Markup head = tag("th", "");
  for (int column = 0; column < std::ssize(grid.rows[0]); ++column)
    head += tag("th", std::to_string(column * grid.across.step));
  Markup rows = tag("tr", head);
  for (int row = 0; row < std::ssize(grid.rows); ++row) {
    Markup cells = tag("th", std::to_string(row * grid.down.step));
    for (const int number : grid.rows[row])
      cells += tag("td", {{"style", fmt::format("--hue:{}", 360 * number / grid.colours)}}, std::to_string(number));
    rows += tag("tr", cells);
  }
  const std::string axes = grid.down.dim == grid.across.dim
                               ? fmt::format("{}, wrapped", grid.across.dim)
                               : fmt::format("{} down, {} across", grid.down.dim, grid.across.dim);
  return tag("figure", tag("figcaption", grid.caption + tag("small", axes)) + tag("table", {{"class", "cells"}}, rows));
}

const char* class_of(Step::Kind kind) {
  switch (kind) {
    case Step::Kind::Fill: return "fill";
    case Step::Kind::Product: return "product";
    case Step::Kind::Compute: return "compute";
    case Step::Kind::Access: return "access";
    default: return "wait";
  }
}

}  // namespace

std::string line_key(SourceLoc loc) {
  return loc.file && loc.line > 0 ? fmt::format("{}:{}", loc.file.index, loc.line) : "";
}

Markup draw_figures(const std::vector<Figure>& figures) {
  Markup all;
  for (const Figure& figure : figures) {
    Markup grids;
    for (const CellGrid& grid : figure.grids) grids += draw_grid(grid);
    const Markup summary = tag("summary", tag("b", figure.title) + tag("code", figure.layout));
    all += tag("details", {{"open", &figure == figures.data() ? "open" : ""}},
               summary + tag("div", {{"class", "grids"}}, grids));
  }
  return all;
}

Markup draw_timeline(const std::vector<Track>& tracks) {
  int whole = 1;
  for (const Track& track : tracks) whole = std::max(whole, track.spans.empty() ? 0 : track.spans.back().end);
  Markup rows;
  for (const Track& track : tracks) {
    Markup bars;
    for (const Track::Span& span : track.spans) {
      const bool stalls = std::string_view(class_of(span.kind)) == "wait";
      bars += tag("i",
                  {{"class", class_of(span.kind)},
                   {"style", placed(span.begin, span.end - span.begin, whole)},
                   {"title", span.label},
                   {"data-line", line_key(span.loc)}},
                  stalls || 50 * (span.end - span.begin) < whole ? "" : span.label);
    }
    rows += bar_row(track.name, bars);
  }
  Markup legend;
  using enum Step::Kind;
  for (const auto& [kind, meaning] : {std::pair(Fill, "asynchronous copy"),
                                      {Product, "product"},
                                      {Compute, "arithmetic"},
                                      {Access, "load or store"},
                                      {Wait, "waiting"}})
    legend += tag("i", {{"class", class_of(kind)}}, "") + meaning;
  return tag("div", {{"class", "bars timeline"}}, rows) + tag("p", {{"class", "legend"}}, legend);
}

Markup draw_memory(const std::vector<Allocation>& allocations, int capacity) {
  Markup rows;
  for (const auto& [name, offset, bytes, slots] : allocations) {
    Markup bars;
    const int each = bytes / slots;
    for (int slot = 0; slot < slots; ++slot) {
      const int begin = offset + (slot * each);
      bars += tag("i",
                  {{"class", slots > 1 ? "fill" : "access"},
                   {"style", placed(begin, each, capacity)},
                   {"title", fmt::format("bytes {} to {}", begin, begin + each - 1)}},
                  slots > 1 && 25 * each > capacity ? fmt::format("slot {}", slot) : "");
    }
    rows += bar_row(prose(name), bars, bytes_text(bytes));
  }
  return tag("div", {{"class", "bars memory"}}, rows);
}

Markup draw_bounds(const std::vector<Bound>& bounds) {
  Markup rows;
  for (const Bound& bound : bounds) {
    const Markup bar = tag("i",
                           {{"class", &bound == bounds.data() ? "product" : "access"},
                            {"style", placed(0, bound.seconds, bounds[0].seconds)}},
                           "");
    rows += bar_row(bound.resource, bar, time_text(bound.seconds));
  }
  return tag("div", {{"class", "bars"}}, rows);
}

}  // namespace tkw::explain
