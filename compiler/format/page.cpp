#include "compiler/format/page.h"

#include <algorithm>

#include "compiler/support/sources.h"

namespace tkw::format {

int width_of(std::string_view text) {
  return static_cast<int>(std::ssize(text) - std::ranges::count_if(text, is_continuation_byte));
}

void Page::new_line(int indent) { lines_.push_back({indent, indent}); }

void Page::put(const Atom& atom) {
  Line& line = lines_.back();
  if (atom.is_line_comment() && !is_line_empty()) {
    line.comment = atom.text;
    line.comment_column = atom.column;
    return;
  }
  const int start = column_of(atom);
  line.code.append(start - line.end, ' ').append(atom.text);
  const size_t last = atom.text.rfind('\n');
  line.end = last == std::string::npos ? start + width_of(atom.text) : width_of(atom.text.substr(last + 1));
}

std::string Page::text(std::string_view line_end) const {
  constexpr int kBeforeComment = 2;
  std::string text;
  for (auto run = lines_.begin(); run != lines_.end();) {
    const auto differs = [&](const Line& line) { return line.comment_column != run->comment_column; };
    const auto end = std::find_if(run, lines_.end(), differs);
    const int column = std::ranges::max_element(run, end, {}, &Line::end)->end + kBeforeComment;
    for (; run != end; ++run) {
      if (!run->code.empty()) text.append(run->indent, ' ');
      for (const char byte : run->code) text += byte == '\n' ? line_end : std::string_view(&byte, 1);
      if (!run->comment.empty()) text.append(column - run->end, ' ').append(run->comment);
      text += line_end;
    }
  }
  return text;
}

}  // namespace tkw::format
