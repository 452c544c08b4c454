#pragma once

#include <string>
#include <vector>

#include "compiler/format/lexemes.h"

namespace tkw::format {

/// Where a line that is too long may break. The loosest place that a stretch has is tried first.
enum class Seam : uint8_t { Clause, Comma, Assignment, Otherwise, Then, Or, And, Comparison, Sum, Product, None };

/// A token or a comment, and what may or must come before it.
struct Atom {
  std::string text;  ///< A comment's lines end in "\n" alone, and have no spaces at their ends.
  Role role = Role::End;
  int partner = -1;  ///< Of an opening bracket.
  int newlines = 0;  ///< Before it in the source.
  int column = 0;    ///< In the source.
  bool has_space = false;
  Seam seam = Seam::None;
  bool was_broken = false;  ///< The author broke the line at this seam.
  bool must_break = false;

  bool is_else() const { return role == Role::Word && text == "else"; }
  bool is_line_comment() const { return role == Role::Comment && text.starts_with("//"); }
  /// Whether it is a comment on the line of what comes before it.
  bool trails() const { return role == Role::Comment && newlines == 0; }
};

/// Of a file that parses. The last is an `End`.
std::vector<Atom> atoms_of(const Lexed& lexed);

}  // namespace tkw::format
