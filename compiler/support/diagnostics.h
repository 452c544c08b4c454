#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/source_loc.h"
#include "compiler/support/sources.h"

namespace tkw {

/// The kinds are in diagnostic_kinds.h.
enum class Diag : uint16_t;

/// As in "unknown-name".
std::string name_of(Diag kind);

enum class Severity : uint8_t { Error, Warning, Note, Remark };
std::string_view name_of(Severity severity);

struct Diagnostic {
  struct Note {
    SourceLoc loc;
    std::string message;
  };

  Diag kind{};
  Severity severity = Severity::Error;
  SourceLoc loc;
  std::string message;  ///< The cause, in lower case and without a full stop.
  std::string remedy;   ///< What to do about it, in the same style. May be empty.
  std::vector<Note> notes;

  Diagnostic& note(SourceLoc place, std::string text);
};

/// What a compilation has to tell its user, and the sources that it points into.
class Diagnostics {
 public:
  // The references that these return last until the next report.
  Diagnostic& report(Diagnostic diagnostic);
  Diagnostic& error(Diag kind, SourceLoc loc, std::string message, std::string remedy = {});
  Diagnostic& warning(Diag kind, SourceLoc loc, std::string message, std::string remedy = {});
  Diagnostic& remark(Diag kind, SourceLoc loc, std::string message, std::string remedy = {});

  /// Adds a note to each diagnostic after the first `count`.
  void note_since(size_t count, SourceLoc loc, const std::string& message);

  const std::vector<Diagnostic>& all() const { return reported_; }
  int error_count() const { return errors_; }
  bool has_errors() const { return errors_ > 0; }

  /// Each as `file:line:column: error: message [kind]`, with the source line, a caret, the remedy and the notes.
  std::string render(bool colour = false) const;
  /// The same as JSON, one object to a line.
  std::string render_json() const;

  Sources sources;

 private:
  std::vector<Diagnostic> reported_;
  int errors_ = 0;
};

}  // namespace tkw
