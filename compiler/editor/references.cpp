#include "compiler/editor/references.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "compiler/support/source_files.h"
#include "runtime/module/error.h"

namespace tkw::editor {
namespace {

/// Other files can name what a file declares, and what a call can give by name.
bool is_exported(const Symbol& symbol) { return symbol.owner == nullptr || symbol.from == symbol.owner->from; }

/// The files that may be concerned with a symbol, each as the main file of a program.
std::set<std::string> programs_with(const Workspace& workspace, const Analysis& analysis, const Symbol& symbol) {
  std::set<std::string> paths = {analysis.input().path};
  if (!is_exported(symbol)) return paths;
  for (const auto& [path, text] : workspace.buffers) paths.insert(path);
  const auto add_importers = [&](const std::vector<std::string>& files) {
    for (const std::string& path : files) {
      std::string text;
      if (!read_source(path, text) && text.find("import") != std::string::npos) paths.insert(identity_of(path));
    }
  };
  for (const std::string& root : workspace.roots) add_importers(source_files_in(root));
  // The file may be in no workspace.
  const std::filesystem::path folder = std::filesystem::path(analysis.path(symbol.spot.file)).parent_path();
  if (std::error_code ignored; std::filesystem::is_directory(folder, ignored))
    add_importers(source_files_in(folder, /*with_subfolders=*/false));
  return paths;
}

/// The uses of one symbol in each program that reads its file.
class Search {
 public:
  Search(const Workspace& workspace, const Analysis& analysis, const Symbol& symbol) {
    const Location declaration = analysis.location_of(symbol.spot);
    for (const std::string& path : programs_with(workspace, analysis, symbol)) {
      const Analysis& program = programs.emplace_back(workspace, path);
      if (!program.reads(declaration.path)) {
        programs.pop_back();
        continue;
      }
      for (const auto& [spot, meant] : program.names().uses()) {
        if (meant->name != symbol.name || program.path(spot.file).empty()) continue;
        if (program.location_of(meant->spot) == declaration)
          uses.try_emplace(program.location_of(spot), &program, spot);
      }
    }
  }

  std::set<Location> locations() const {
    std::set<Location> all;
    for (const auto& [location, use] : uses) all.insert(location);
    return all;
  }

  Workspace renamed(Workspace workspace, const std::string& name) const {
    std::set<std::string> begun;
    for (auto use = uses.rbegin(); use != uses.rend(); ++use) {
      const auto& [program, spot] = use->second;
      const std::string_view text = program->file(spot.file).text();
      const std::string_view old = (*program)[spot].spelling;
      std::string& buffer = workspace.buffers[use->first.path];
      if (begun.insert(use->first.path).second) buffer = text;
      buffer.replace(old.data() - text.data(), old.size(), name);
    }
    return workspace;
  }

  std::deque<Analysis> programs;
  std::map<Location, std::pair<const Analysis*, Spot>> uses;
};

void check_is_name(const std::string& name) {
  const Lexed lexed(name);
  if (lexed[0].spelling == name && (lexed[0].kind == Lexeme::Kind::Keyword || lexed[0].kind == Lexeme::Kind::Type))
    throw Error(fmt::format("`{}` is a reserved word", name));
  if (lexed[0].spelling != name || lexed[0].kind != Lexeme::Kind::Identifier || name == "_")
    throw Error(fmt::format("`{}` is not a name", name));
}

/// How many of its kernel's symbols have the same name.
int64_t namesakes_of(const Names& names, const Symbol& symbol) {
  return std::ranges::count_if(names.symbols(), [&](const auto& entry) {
    return entry.second.owner == symbol.owner && entry.second.name == symbol.name;
  });
}

/// Renaming moves no token, so the two must agree spot by spot.
void check_same_meaning(const Analysis& before, const Analysis& after, const std::string& name) {
  const auto where = [&](int file, int line) {
    return fmt::format(
        "{}:{}", std::filesystem::path(before.diagnostics().sources.path(FileId(file))).filename().string(), line);
  };
  const auto declaration = [](const auto& use) { return std::pair(use.first, use.second->spot); };
  const auto& was = before.names().uses();
  const auto& now = after.names().uses();
  const auto [old_use, new_use] = std::ranges::mismatch(was, now, {}, declaration, declaration);
  if (old_use != was.end() || new_use != now.end()) {
    const Spot spot = old_use == was.end()   ? new_use->first
                      : new_use == now.end() ? old_use->first
                                             : std::min(old_use->first, new_use->first);
    throw Error(fmt::format("`{}` is taken: the name at {} would change its meaning", name,
                            where(spot.file, before[spot].loc.line)));
  }
  // A directive applies to the values of its name in every block.
  for (const auto& [spot, meant] : was) {
    if (before.file(spot.file).is_in_schedule(spot.token) &&
        namesakes_of(before.names(), *meant) != namesakes_of(after.names(), *now.at(spot)))
      throw Error(
          fmt::format("the directive at {} would then apply to other values", where(spot.file, before[spot].loc.line)));
  }
  if (after.diagnostics().error_count() > before.diagnostics().error_count())
    throw Error(
        fmt::format("with the name `{}` there would be an error: {}", name, after.diagnostics().all().back().message));
}

}  // namespace

std::set<Location> references_to(const Workspace& workspace, const Analysis& analysis, const Symbol& symbol) {
  return Search(workspace, analysis, symbol).locations();
}

std::set<Location> places_to_rename(const Workspace& workspace, const Analysis& analysis, const Symbol& symbol,
                                    const std::string& name) {
  if (analysis.path(symbol.spot.file).empty()) throw Error(fmt::format("`{}` is in the standard library", symbol.name));
  check_is_name(name);
  const Search search(workspace, analysis, symbol);
  const Workspace renamed = search.renamed(workspace, name);
  for (const Analysis& program : search.programs)
    check_same_meaning(program, Analysis(renamed, program.input().path), name);
  return search.locations();
}

}  // namespace tkw::editor
