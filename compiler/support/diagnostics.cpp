#include "compiler/support/diagnostics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "compiler/support/limits.h"
#include "compiler/support/unicode.h"

namespace tkw {
namespace {

/// More of a line than this, on either side of the caret, is left out.
constexpr size_t kContextCharacters = 100;

/// A character as a terminal can safely show it, and the blanks that are as wide.
struct Glyph {
  std::string_view text;
  std::string_view blanks;
};

/// Takes one column from the start of `line`.
Glyph take_glyph(std::string_view& line) {
  const std::optional<Character> character = decode_utf8(line);
  size_t bytes = 1;
  while (bytes < line.size() && is_continuation_byte(line[bytes])) ++bytes;
  const std::string_view text = line.substr(0, bytes);
  line.remove_prefix(bytes);
  if (text == "\t") return {text, text};
  if (!character || character->bytes != bytes || !is_printable(character->code)) return {"?", " "};
  return {text, std::string_view("  ").substr(0, display_width(character->code))};
}

class Renderer {
 public:
  Renderer(const Sources& sources, bool colour) : sources_(sources), colour_(colour) {}

  std::string render(const Diagnostic& diagnostic) const {
    std::string text = heading(diagnostic.loc, diagnostic.severity, diagnostic.message);
    text += fmt::format(" [{}]\n{}", name_of(diagnostic.kind), excerpt(diagnostic.loc));
    if (!diagnostic.remedy.empty()) text += fmt::format("  {} {}\n", paint("1;32", "help:"), diagnostic.remedy);
    for (const Diagnostic::Note& note : diagnostic.notes) {
      text += heading(note.loc, Severity::Note, note.message) + "\n" + excerpt(note.loc);
    }
    return text;
  }

 private:
  std::string paint(std::string_view style, std::string_view text) const {
    return colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : std::string(text);
  }

  std::string heading(SourceLoc loc, Severity severity, std::string_view message) const {
    constexpr std::array kStyles = {"1;31", "1;35", "1;36", "1;34"};
    const std::string place = loc.file ? paint("1", sources_.describe(loc) + ": ") : "";
    const std::string label = fmt::format("{}: ", name_of(severity));
    return place + paint(kStyles[static_cast<int>(severity)], label) + paint("1", message);
  }

  std::string excerpt(SourceLoc loc) const {
    std::string_view line = sources_.line(loc);
    if (line.empty() || loc.column < 1) return {};
    const auto caret = static_cast<size_t>(loc.column - 1);
    std::string shown;
    std::string margin;
    for (size_t column = 0; !line.empty() && column < caret + kContextCharacters; ++column) {
      const Glyph glyph = take_glyph(line);
      if (column + kContextCharacters < caret) continue;
      shown += glyph.text;
      if (column < caret) margin += glyph.blanks;
    }
    return fmt::format("{:5} | {}\n      | {}{}\n", loc.line, shown, margin, paint("1;32", "^"));
  }

  const Sources& sources_;
  bool colour_;
};

}  // namespace

std::string name_of(Diag kind) {
  static constexpr std::array kNames = {
#define TKW_DIAGNOSTIC(Kind) #Kind,
#include "compiler/support/diagnostic_kinds.def"
#undef TKW_DIAGNOSTIC
  };
  std::string name;
  for (const char letter : std::string_view(kNames[static_cast<int>(kind)])) {
    if (std::isupper(letter) != 0 && !name.empty()) name += '-';
    name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

std::string_view name_of(Severity severity) {
  constexpr std::array kNames = {"error", "warning", "note", "remark"};
  return kNames[static_cast<int>(severity)];
}

Diagnostic& Diagnostic::note(SourceLoc place, std::string text) {
  notes.push_back({place, std::move(text)});
  return *this;
}

Diagnostic& Diagnostics::report(Diagnostic diagnostic) {
  if (diagnostic.severity == Severity::Error) ++errors_;
  return reported_.emplace_back(std::move(diagnostic));
}

Diagnostic& Diagnostics::error(Diag kind, SourceLoc loc, std::string message, std::string remedy) {
  return report({kind, Severity::Error, loc, std::move(message), std::move(remedy)});
}

Diagnostic& Diagnostics::warning(Diag kind, SourceLoc loc, std::string message, std::string remedy) {
  return report({kind, Severity::Warning, loc, std::move(message), std::move(remedy)});
}

Diagnostic& Diagnostics::remark(Diag kind, SourceLoc loc, std::string message, std::string remedy) {
  return report({kind, Severity::Remark, loc, std::move(message), std::move(remedy)});
}

void Diagnostics::note_since(size_t count, SourceLoc loc, const std::string& message) {
  for (size_t i = count; i < reported_.size(); ++i) reported_[i].note(loc, message);
}

std::string Diagnostics::render(bool colour) const {
  const Renderer renderer(sources, colour);
  std::string text;
  for (const Diagnostic& diagnostic : reported_) text += renderer.render(diagnostic);
  if (errors_ >= limits::kErrors) text += fmt::format("note: stopped after {} errors\n", errors_);
  return text;
}

}  // namespace tkw
