#include "compiler/editor/analysis.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "compiler/support/diagnostic_kinds.h"

namespace tkw::editor {
namespace {

namespace fs = std::filesystem;

SourceLoc in_file(int file, SourceLoc loc) { return {FileId(file), loc.line, loc.column}; }

}  // namespace

std::string identity_of(const std::string& path) {
  std::error_code error;
  const fs::path canonical = fs::weakly_canonical(path, error);
  return error ? path : canonical.string();
}

Analysis::Analysis(const Workspace& workspace, const std::string& path, const Analysis* earlier)
    : input_{.path = path, .import_dirs = workspace.import_dirs, .files = workspace.buffers} {
  if (const auto buffer = workspace.buffers.find(identity_of(path)); buffer != workspace.buffers.end())
    input_.text = buffer->second;
  sema::DeclaredTypes declared;
  std::vector<FileId> read = sema::check(input_, diagnostics_, &declared).files;
  if (read.empty()) read.push_back(diagnostics_.sources.add(path, ""));
  for (const FileId file : read) {
    const std::string& name = diagnostics_.sources.path(file);
    paths_.push_back(name.starts_with('<') ? "" : identity_of(name));
    files_.emplace_back(std::string(diagnostics_.sources.text(file)));
    positions_.emplace_back(files_.back().text(), workspace.buffers.contains(paths_.back()));
  }
  names_.emplace(files_);
  note_types(declared, diagnostics_.has_errors() ? earlier : nullptr);
}

void Analysis::note_types(const sema::DeclaredTypes& declared, const Analysis* earlier) {
  std::map<std::string, int> namesakes;
  for (const auto& [spot, symbol] : names_->symbols()) {
    std::string key = fmt::format("{} {}", symbol.owner != nullptr ? symbol.owner->name : "", symbol.name);
    key += fmt::format(" {}", namesakes[key]++);
    if (const auto found = declared.find(in_file(spot.file, (*this)[spot].loc)); found != declared.end()) {
      types_[&symbol] = types_by_name_[key] = fmt::format("{}", fmt::join(found->second, " or "));
    } else if (earlier != nullptr && earlier->types_by_name_.contains(key)) {
      types_[&symbol] = types_by_name_[key] = earlier->types_by_name_.at(key);
    }
  }
}

std::string Analysis::type_of(const Symbol& symbol) const { return types_.contains(&symbol) ? types_.at(&symbol) : ""; }

bool Analysis::reads(const std::string& identity) const { return std::ranges::count(paths_, identity) > 0; }

Location Analysis::location_of(Spot spot) const {
  const Positions& positions = positions_[spot.file];
  return {paths_[spot.file], {positions.position_of((*this)[spot].loc), positions.position_of((*this)[spot].end)}};
}

Spot Analysis::spot_at(SourceLoc loc) const {
  const std::vector<Lexeme>& code = files_[loc.file.index].code;
  const auto found = std::ranges::upper_bound(code.begin(), code.end() - 1, in_file(0, loc), {}, &Lexeme::end);
  return {loc.file.index, static_cast<int>(found - code.begin())};
}

std::optional<Spot> Analysis::word_at(Position position) const {
  const SourceLoc loc = positions_[0].place_of(position);
  const int next = spot_at(loc).token;
  for (const int token : {next, next - 1}) {
    const Lexeme& lexeme = files_[0][token];
    const bool is_word = lexeme.role == Role::Name || lexeme.role == Role::Word || lexeme.role == Role::Literal;
    if (is_word && lexeme.loc <= loc && loc <= lexeme.end) return Spot{0, token};
  }
  return std::nullopt;
}

std::optional<Location> Analysis::definition_at(Position position) const {
  const std::optional<Spot> word = word_at(position);
  if (!word) return std::nullopt;
  if (const Symbol* symbol = names_->at(*word))
    return paths_[symbol->spot.file].empty() ? std::nullopt : std::optional(location_of(symbol->spot));
  if (!files_[0][word->token - 1].is(Role::Word, "import")) return std::nullopt;
  std::vector<fs::path> folders = {fs::path(input_.path).parent_path()};
  folders.insert(folders.end(), input_.import_dirs.begin(), input_.import_dirs.end());
  for (const fs::path& folder : folders) {
    if (const std::string imported = identity_of(folder / (*this)[*word].text); reads(imported))
      return Location{imported};
  }
  return std::nullopt;
}

Range Analysis::range_at(SourceLoc loc) const {
  const Spot spot = spot_at(loc);
  if ((*this)[spot].loc == in_file(0, loc)) return location_of(spot).range;
  const Position position = positions_[spot.file].position_of(loc);
  return {position, position};
}

Mark Analysis::mark_of(const Diagnostic& diagnostic) const {
  Mark mark{.severity = diagnostic.severity, .message = diagnostic.message};
  if (diagnostic.severity != Severity::Remark) mark.kind = name_of(diagnostic.kind);
  if (!diagnostic.remedy.empty()) mark.message += "\nhelp: " + diagnostic.remedy;
  std::vector<Diagnostic::Note> notes = diagnostic.notes;
  SourceLoc shown = diagnostic.loc;
  if (has_file(shown) && shown.file != FileId(0)) {
    const std::string name = fs::path(diagnostics_.sources.path(shown.file)).filename();
    mark.message = fmt::format("in {}:{}: {}", name, shown.line, mark.message);
    notes.insert(notes.begin(), {shown, diagnostic.message});
  }
  for (const Diagnostic::Note& note : notes) {
    if (shown.file != FileId(0) && note.loc.file == FileId(0)) shown = note.loc;
    if (has_file(note.loc) && !paths_[note.loc.file.index].empty())
      mark.notes.push_back({{paths_[note.loc.file.index], range_at(note.loc)}, note.message});
  }
  if (shown.file == FileId(0)) mark.range = range_at(shown);
  return mark;
}

std::vector<Mark> Analysis::marks() const {
  std::vector<Mark> marks;
  for (const Diagnostic& diagnostic : diagnostics_.all()) {
    // A file may be meant only for others to import.
    if (diagnostic.kind != Diag::NoKernel) marks.push_back(mark_of(diagnostic));
  }
  return marks;
}

}  // namespace tkw::editor
