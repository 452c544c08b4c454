#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/format/atoms.h"

namespace tkw::format {

/// In characters.
int width_of(std::string_view text);

/// The lines written so far.
class Page {
 public:
  void new_line(int indent);
  void put(const Atom& atom);

  int indent() const { return lines_.back().indent; }
  bool is_line_empty() const { return lines_.back().code.empty(); }
  /// Where `atom` would start, counted from 0.
  int column_of(const Atom& atom) const { return lines_.back().end + (atom.has_space && !is_line_empty() ? 1 : 0); }

  /// Comments that end neighbouring lines stay in one column if they were in one.
  std::string text(std::string_view line_end) const;

 private:
  struct Line {
    int indent = 0;
    int end = 0;
    std::string code;
    std::string comment;
    int comment_column = 0;  ///< In the source; 0 without one.
  };

  std::vector<Line> lines_;
};

}  // namespace tkw::format
