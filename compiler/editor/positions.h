#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/source_loc.h"

namespace tkw::editor {

/// As editors count: from 0, and along a line in the units of UTF-16.
struct Position {
  int line = 0;
  int character = 0;

  auto operator<=>(const Position&) const = default;
};

struct Range {
  Position start;
  Position end;

  auto operator<=>(const Range&) const = default;
};

struct Location {
  std::string path;  ///< See `identity_of`.
  Range range;

  auto operator<=>(const Location&) const = default;
};

/// Converts between positions and the places of one text, whose columns count characters.
class Positions {
 public:
  /// An editor counts a byte order mark only if it has that in its own buffer.
  Positions(std::string_view text, bool is_buffer);

  Position position_of(SourceLoc loc) const;
  /// In file 0.
  SourceLoc place_of(Position position) const;
  Position end() const { return position_of(end_); }

 private:
  /// The places after which positions are one further on: characters of two units, and column 0 for a mark.
  std::vector<SourceLoc> extra_;
  SourceLoc end_{FileId(0), 1, 1};
};

}  // namespace tkw::editor
