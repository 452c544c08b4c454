#include "compiler/editor/positions.h"

#include <algorithm>

#include "compiler/support/limits.h"
#include "compiler/support/sources.h"

namespace tkw::editor {

Positions::Positions(std::string_view text, bool is_buffer) {
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
    if (is_buffer) extra_.push_back({end_.file, 1, 0});
  }
  constexpr unsigned char kLeadOfFourBytes = 0xF0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (static_cast<unsigned char>(text[i]) >= kLeadOfFourBytes) extra_.push_back(end_);
    if (text[i] == '\n' || (text[i] == '\r' && !text.substr(i).starts_with("\r\n"))) {
      end_ = {end_.file, end_.line + 1, 1};
    } else if (!is_continuation_byte(text[i])) {
      ++end_.column;
    }
  }
}

Position Positions::position_of(SourceLoc loc) const {
  if (loc.line < 1) return {};
  const auto from = [&](int column) {
    return std::ranges::lower_bound(extra_, SourceLoc{end_.file, loc.line, column});
  };
  return {loc.line - 1, loc.column - 1 + static_cast<int>(from(loc.column) - from(0))};
}

SourceLoc Positions::place_of(Position position) const {
  constexpr int kLongestLine = 4 * limits::kSourceBytes;
  SourceLoc loc{end_.file, std::clamp(position.line, 0, end_.line) + 1,
                std::clamp(position.character, 0, kLongestLine) + 1};
  auto extra = std::ranges::lower_bound(extra_, SourceLoc{loc.file, loc.line, 0});
  for (; extra != extra_.end() && *extra < loc && loc.column > 1; ++extra) --loc.column;
  return loc;
}

}  // namespace tkw::editor
