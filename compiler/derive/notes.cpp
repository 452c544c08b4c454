#include "compiler/derive/notes.h"

#include <fmt/format.h>

#include <string>

#include "compiler/ir/printer.h"

namespace tkw::derive {
namespace {

std::string size_text(const Kernel& graph, const Cut& cut, DimId dim) {
  if (!cut.sizes.contains(dim)) return "one at a time";
  const std::vector<int64_t>& sizes = cut.sizes.at(dim);
  return sizes.size() == 1 ? fmt::format("by {}", sizes[0]) : fmt::format("by `B{}`", graph[dim].name);
}

}  // namespace

std::vector<Note> notes_on(const Kernel& graph, const Freedom& freedom, const Cut& cut,
                           const std::map<DimId, Note>& held) {
  std::vector<Note> notes;
  for (const DimId dim : ir::tile_dims(graph)) {
    if (freedom.given.contains(dim) && !freedom.given_steps.contains(dim)) continue;
    Note note{graph[dim].loc, "stays whole, since it is short enough"};
    if (held.contains(dim)) note = {held.at(dim).loc, "must stay whole: " + held.at(dim).text};
    if (cut.split.contains(dim)) note.text = "is shared among workgroups " + size_text(graph, cut, dim);
    if (const std::optional<Formula>& step = graph[dim].derived_step; step && cut.stepped.contains(dim)) {
      note.text = fmt::format("is stepped through by `{}`, as its `tile` says", ir::to_string(graph, *step));
    } else if (cut.stepped.contains(dim)) {
      note.text = fmt::format(
          "is stepped through {}, since {}", size_text(graph, cut, dim),
          freedom.crossed.contains(dim) ? "a fold or a scan runs along it" : "a write or an `assert` lacks it");
    }
    notes.push_back({note.loc, fmt::format("`{}` {}", graph[dim].name, note.text), held.contains(dim)});
  }
  if (cut.parted) {
    const ir::Dim& dim = graph[cut.parted];
    notes.push_back({dim.loc, fmt::format("`S{0}` workgroups share the steps of `{0}`, and `atomic` merges their parts",
                                          dim.name)});
  }
  if (graph.grid.empty() && cut.split.empty() && !cut.parted)
    notes.push_back({graph.loc, "no dimension is shared, so one workgroup does all the work"});
  return notes;
}

}  // namespace tkw::derive
