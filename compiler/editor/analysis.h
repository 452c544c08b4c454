#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/editor/names.h"
#include "compiler/editor/positions.h"
#include "compiler/sema/check.h"

namespace tkw::editor {

/// The one name of a file, however a path or an import spells it.
std::string identity_of(const std::string& path);

/// Where source comes from.
struct Workspace {
  std::map<std::string, std::string> buffers;  ///< By identity: the files that are open, which may not be saved.
  std::vector<std::string> import_dirs;
  std::vector<std::string> roots;  ///< The folders whose files may import an open one.
};

/// A diagnostic as it is shown in a file.
struct Mark {
  struct Note {
    Location location;
    std::string message;
  };

  Range range;
  Severity severity = Severity::Error;
  std::string kind;
  std::string message;  ///< With the remedy.
  std::vector<Note> notes;
};

/// One state of a file and its imports, checked but not compiled. It never changes, so threads may share it.
class Analysis {
 public:
  /// Where errors hide the type of a name, that of its namesake in `earlier` stands in.
  Analysis(const Workspace& workspace, const std::string& path, const Analysis* earlier = nullptr);

  const sema::Input& input() const { return input_; }
  const Diagnostics& diagnostics() const { return diagnostics_; }
  const Names& names() const { return *names_; }

  /// Files are numbered as in the diagnostics' sources, so the main one is 0.
  const Lexed& file(int index) const { return files_[index]; }
  const Lexeme& operator[](Spot spot) const { return files_[spot.file][spot.token]; }
  /// Empty for one that is built in.
  const std::string& path(int file) const { return paths_[file]; }
  bool reads(const std::string& identity) const;
  const Positions& positions(int file) const { return positions_[file]; }
  Location location_of(Spot spot) const;

  /// The first token that ends after a place.
  Spot spot_at(SourceLoc loc) const;
  /// The word or string of the main file that a cursor touches.
  std::optional<Spot> word_at(Position position) const;
  /// Where the name or the import under a cursor leads.
  std::optional<Location> definition_at(Position position) const;

  /// As in "f32[M, N]"; empty if none is known.
  std::string type_of(const Symbol& symbol) const;

  /// One in another file is shown at the call or the import that leads there.
  Mark mark_of(const Diagnostic& diagnostic) const;
  std::vector<Mark> marks() const;

 private:
  bool has_file(SourceLoc loc) const { return loc.file && loc.file.index < std::ssize(files_); }
  Range range_at(SourceLoc loc) const;
  void note_types(const sema::DeclaredTypes& declared, const Analysis* earlier);

  sema::Input input_;
  Diagnostics diagnostics_;
  std::vector<Lexed> files_;
  std::vector<std::string> paths_;
  std::vector<Positions> positions_;
  std::optional<Names> names_;
  std::map<const Symbol*, std::string> types_;
  std::map<std::string, std::string> types_by_name_;  ///< By names that edits elsewhere do not change.
};

}  // namespace tkw::editor
