#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "compiler/sema/check.h"
#include "compiler/syntax/tree.h"

namespace tkw::sema {

/// Everything that was read, parsed.
struct Parsed {
  std::deque<syntax::File> files;  ///< The main file first.
  std::map<std::string, syntax::Expr> defines;
  std::map<FileId, SourceLoc> imports;  ///< What first named each file but the main one.

  /// A note for each import that leads to `file`, the last first.
  std::vector<Diagnostic::Note> import_notes(FileId file) const;
};

/// Those of a kernel's own names that a `-D`, or the `<…>` list of a call, can bind.
std::vector<std::string_view> settable_names(const syntax::Kernel& kernel);

/// Reads the main file, what it imports, and the `-D` values. Adds each file to `read`. Nothing after an error.
std::optional<Parsed> load(const Input& input, std::vector<FileId>& read, Diagnostics& diagnostics);

}  // namespace tkw::sema
