#include "compiler/format/format.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/format/page.h"
#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/internal_error.h"
#include "compiler/support/limits.h"
#include "compiler/syntax/parser.h"

namespace tkw::format {
namespace {

constexpr int kWidth = 120;
constexpr int kBlockIndent = 2;
constexpr int kContinuation = 4;
constexpr int kFurthestAlignment = 48;  ///< Arguments that would line up further right start a line instead.

/// Where it follows the author's line breaks, it follows its own in the same way, so a second run changes nothing.
/// Stretches of atoms are half-open.
class Formatter {
 public:
  explicit Formatter(std::vector<Atom> atoms) : atoms_(std::move(atoms)), glued_(atoms_.size() + 1) {
    for (const Atom& atom : atoms_) {
      ends_.push_back(ends_.back() + room_for(atom));
      forced_.push_back(forced_.back() + (atom.must_break ? 1 : 0));
    }
    for (size_t i = atoms_.size() - 1; i > 0; --i) {
      const Role before = atoms_[i - 1].role;
      const bool may_break = atoms_[i].seam != Seam::None || atoms_[i].must_break || before == Role::Open ||
                             before == Role::Semicolon || before == Role::BlockOpen || before == Role::BlockClose;
      glued_[i] = may_break ? 0 : room_for(atoms_[i]) + glued_[i + 1];
    }
  }

  Page run() {
    for (int at = 0; atoms_[at].role != Role::End;) {
      if (atoms_[at].role == Role::Comment) {
        if (!atoms_[at].trails()) start_line(at);
        page_.put(atoms_[at++]);
      } else if (atoms_[at].role == Role::BlockClose) {
        close_block(at++);
      } else {
        at = statement(at);
      }
    }
    return std::move(page_);
  }

 private:
  /// A comment may run past the margin.
  static int room_for(const Atom& atom) {
    return atom.is_line_comment() ? 0 : width_of(atom.text) + (atom.has_space ? 1 : 0);
  }

  int width(int first, int end) const { return ends_[end] - ends_[first] - (atoms_[first].has_space ? 1 : 0); }

  /// Whether a stretch can be on one line from that column, with what cannot be parted from it.
  bool fits(int first, int end, int column) const {
    return forced_[end] == forced_[first + 1] && column + width(first, end) + glued_[end] <= kWidth;
  }
  bool fits_here(int first, int end) const { return fits(first, end, page_.column_of(atoms_[first])); }

  void put(int first, int end) {
    for (int at = first; at < end; ++at) page_.put(atoms_[at]);
  }

  void start_line(int at) {
    const bool follows_declaration = indent_ == 0 && closed_ == at - 1 && atoms_[at].role != Role::Comment;
    if (!is_block_empty_ && (atoms_[at].newlines > 1 || follows_declaration)) page_.new_line(0);
    page_.new_line(indent_);
    is_block_empty_ = false;
  }

  void close_block(int at) {
    indent_ -= kBlockIndent;
    is_block_empty_ = false;
    if (atoms_[at - 1].role != Role::BlockOpen) {
      page_.new_line(indent_);
      closed_ = at;
    }
    page_.put(atoms_[at]);
  }

  /// Writes as far as a `;` or a `{`, or all of a short statement with blocks. Gives the end of what it wrote.
  int statement(int first) {
    const Role before = first > 0 ? atoms_[first - 1].role : Role::End;
    const bool goes_on = (before == Role::BlockClose || before == Role::Semicolon) &&
                         (atoms_[first].is_else() || atoms_[first].role == Role::Semicolon);
    if (!goes_on) start_line(first);
    if (const int end = goes_on ? 0 : end_of_one_liner(first); end > 0 && fits_here(first, end)) {
      put(first, end);
      return end;
    }
    int last = first;
    while (atoms_[last].role != Role::Semicolon && atoms_[last].role != Role::BlockOpen) ++last;
    flow(first, last + 1, indent_ + kContinuation);
    is_block_empty_ = atoms_[last].role == Role::BlockOpen;
    if (is_block_empty_) indent_ += kBlockIndent;
    return last + 1;
  }

  /// Of a statement that was written on one line, with blocks of at most one plain statement. 0 for any other.
  int end_of_one_liner(int first) const {
    std::optional<int> statements;  // Of the block that is open.
    for (int at = first; at == first || atoms_[at].newlines == 0; ++at) {
      const Role role = atoms_[at].role;
      if (role == Role::Semicolon && (!statements || ++*statements > 1)) return 0;
      if (role == Role::BlockOpen && std::exchange(statements, 0)) return 0;
      if (role != Role::BlockClose) continue;
      if (!atoms_[at + 1].is_else()) return at + 1;
      statements.reset();
    }
    return 0;
  }

  int next_outside_brackets(int at) const { return atoms_[at].role == Role::Open ? atoms_[at].partner + 1 : at + 1; }

  /// The bounds of the parts between a stretch's loosest seams.
  std::vector<int> parts_of(int first, int end) const {
    Seam loosest = Seam::None;
    std::vector<int> bounds = {first};
    for (int at = next_outside_brackets(first); at < end; at = next_outside_brackets(at)) {
      if (atoms_[at].seam < loosest) bounds.resize(1);
      loosest = std::min(loosest, atoms_[at].seam);
      if (atoms_[at].seam == loosest && loosest != Seam::None) bounds.push_back(at);
    }
    bounds.push_back(end);
    return bounds;
  }

  bool authors_breaks_serve(const std::vector<int>& bounds, int indent) const {
    int column = page_.column_of(atoms_[bounds[0]]);
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      const Atom& atom = atoms_[bounds[i]];
      if (i > 0) column = atom.was_broken ? indent : column + 1;
      if (!fits(bounds[i], bounds[i + 1], column)) return false;
      column += width(bounds[i], bounds[i + 1]);
    }
    return true;
  }

  /// Writes a stretch, with further lines at `indent`.
  void flow(int first, int end, int indent) {
    if (fits_here(first, end)) return put(first, end);
    const std::vector<int> bounds = parts_of(first, end);
    if (bounds.size() == 2) return flow_seamless(first, end, indent);
    const Seam seam = atoms_[bounds[1]].seam;
    const bool follows_author = authors_breaks_serve(bounds, indent);
    for (size_t i = 0; i + 1 < bounds.size(); ++i) {
      const int from = bounds[i];
      const int to = bounds[i + 1];
      const bool needs_line = !fits_here(from, to) && (seam != Seam::Assignment || fits(from, to, indent));
      const bool breaks = i > 0 && (atoms_[from].must_break || (follows_author ? atoms_[from].was_broken : needs_line));
      if (breaks) page_.new_line(indent);
      const bool goes_deeper = (breaks || seam == Seam::Comma) && atoms_[from].role != Role::Comment;
      flow(from, to, goes_deeper ? indent + kContinuation : indent);
    }
  }

  void flow_seamless(int first, int end, int indent) {
    for (int at = first; at < end; at = next_outside_brackets(at)) {
      if (at > first && atoms_[at].must_break) page_.new_line(indent);
      atoms_[at].role == Role::Open ? flow_brackets(at) : page_.put(atoms_[at]);
    }
  }

  /// What is in them lines up after the opening one, or else starts a line.
  void flow_brackets(int open) {
    const int close = atoms_[open].partner;
    if (fits_here(open, close + 1)) return put(open, close + 1);
    const int outer = page_.indent();
    int first = open + 1;
    while (atoms_[first].trails()) ++first;
    put(open, first);
    if (first < close) {
      const int column = page_.column_of(atoms_[first]);
      const int hanging = outer + kContinuation;
      const bool is_cramped = (outer == 0 || column > kFurthestAlignment) &&
                              (parts_of(first, close).size() > 2 || fits(first, close, hanging));
      const bool hangs = atoms_[first].newlines > 0 || atoms_[close].must_break || is_cramped;
      if (hangs) page_.new_line(hanging);
      flow(first, close, hangs ? hanging : std::min(column, std::max(hanging, kFurthestAlignment)));
    }
    if (atoms_[close].must_break) page_.new_line(outer);
    page_.put(atoms_[close]);
  }

  std::vector<Atom> atoms_;
  std::vector<int> ends_ = {0};    ///< The room that the first so many atoms take.
  std::vector<int> forced_ = {0};  ///< How many of the first so many must start a line.
  std::vector<int> glued_;         ///< The room that atoms take from each one on, until a line may break.
  Page page_;
  int indent_ = 0;
  bool is_block_empty_ = true;
  int closed_ = -2;  ///< The last `}` that got a line of its own.
};

bool is_skipped(const Lexed& lexed) {
  return std::ranges::any_of(lexed.comments,
                             [](const syntax::Token& comment) { return comment.spelling.starts_with(kSkipComment); });
}

std::string_view line_end_of(std::string_view text) {
  const size_t first = text.find('\n');
  return first != std::string_view::npos && text.substr(0, first).ends_with('\r') ? "\r\n" : "\n";
}

}  // namespace

std::optional<std::string> formatted(FileId file, Diagnostics& diagnostics) {
  const std::string_view text = diagnostics.sources.text(file);
  if (text.size() > limits::kSourceBytes) {
    diagnostics.error(Diag::LimitExceeded, {file},
                      fmt::format("the file has more than {} MiB", limits::kSourceBytes >> 20));
    return std::nullopt;
  }
  const Lexed before{std::string(text)};
  if (is_skipped(before)) return std::string(text);
  const int errors = diagnostics.error_count();
  syntax::parse_file(file, diagnostics);
  if (diagnostics.error_count() > errors) return std::nullopt;

  std::string result(text.starts_with(kByteOrderMark) ? kByteOrderMark : "");
  result += Formatter(atoms_of(before)).run().text(line_end_of(text));
  const Lexed after(result);
  ensure(std::ranges::equal(before.code, after.code, {}, &Lexeme::spelling, &Lexeme::spelling) &&
             before.comments.size() == after.comments.size(),
         "formatting keeps every token and comment");
  return result;
}

}  // namespace tkw::format
