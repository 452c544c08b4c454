#include "compiler/format/atoms.h"

#include <algorithm>

namespace tkw::format {
namespace {

std::string without_trailing_spaces(std::string_view comment) {
  std::string text;
  const auto trim = [&] { text.erase(text.find_last_not_of(" \t") + 1); };
  for (size_t i = 0; i < comment.size(); ++i) {
    if (comment.substr(i).starts_with("\r\n")) continue;
    const bool ends_line = comment[i] == '\r' || comment[i] == '\n';
    if (ends_line) trim();
    text += ends_line ? '\n' : comment[i];
  }
  trim();
  return text;
}

std::vector<Atom> merged(const Lexed& lexed) {
  std::vector<Atom> atoms;
  int line = 0;
  const auto add = [&](const syntax::Token& token, Role role, std::string text) {
    atoms.push_back(
        {.text = std::move(text), .role = role, .newlines = token.loc.line - line, .column = token.loc.column});
    line = token.end.line;
  };
  auto comment = lexed.comments.begin();
  for (const Lexeme& lexeme : lexed.code) {
    for (; comment != lexed.comments.end() && (lexeme.role == Role::End || comment->loc < lexeme.loc); ++comment)
      add(*comment, Role::Comment, without_trailing_spaces(comment->spelling));
    // The parser leaves it to sema to refuse `x < y = z;`, whose `<` looks like that of a call.
    const bool is_unclosed = lexeme.role == Role::Open && lexed[lexeme.partner].role != Role::Close;
    add(lexeme, is_unclosed ? Role::Infix : lexeme.role, std::string(lexeme.spelling));
  }
  return atoms;
}

bool is_spaced(const Atom& left, const Atom& right) {
  if (left.role == Role::Open) return false;
  if (right.role == Role::Comment) return true;
  // `1. .. .5` would read as other numbers without its spaces.
  if (left.role == Role::Joiner || right.role == Role::Joiner)
    return left.text.ends_with('.') && right.text.starts_with('.');
  switch (right.role) {
    case Role::Comma:
    case Role::Semicolon:
    case Role::Suffix:
    case Role::Close: return false;
    case Role::BlockClose: return left.role != Role::BlockOpen;
    case Role::Open:
      if (left.role == Role::Name || left.role == Role::Literal || left.role == Role::Close) return false;
      break;
    default: break;
  }
  const bool is_combiner = right.text == "=" && (left.role == Role::Word || left.role == Role::Infix);  // As in `max=`.
  return left.role != Role::Prefix && !is_combiner;
}

Seam seam_of(const Atom& atom) {
  const std::string& text = atom.text;
  if (atom.role == Role::Comma) return Seam::Comma;
  if (atom.role == Role::Word && is_one_of(text, {"if", "where", "upto"})) return Seam::Clause;
  if (atom.role != Role::Infix) return Seam::None;
  if (is_one_of(text, {"==", "!=", "<", "<=", ">", ">=", "|", "^", "&", "<<", ">>"})) return Seam::Comparison;
  if (text.ends_with('=')) return Seam::Assignment;
  if (text == ":") return Seam::Otherwise;
  if (text == "?") return Seam::Then;
  if (text == "||") return Seam::Or;
  if (text == "&&") return Seam::And;
  return text == "+" || text == "-" ? Seam::Sum : Seam::Product;
}

/// Lines break after a comma or an assignment, and before other operators. A comment stays on its side of the break.
void mark_seam(std::vector<Atom>& atoms, size_t at) {
  const Seam seam = seam_of(atoms[at]);
  const Atom& next = atoms[at + 1];
  if (seam == Seam::None || (next.text == "=" && !next.has_space)) return;
  if (seam == Seam::Clause && atoms[at - 1].is_else()) return;
  size_t place = at;
  if (seam == Seam::Comma || seam == Seam::Assignment || next.role == Role::Comment) {
    do ++place;
    while (atoms[place].trails());
    if (atoms[place].role == Role::Semicolon || atoms[place].role == Role::BlockOpen) return;
    if (atoms[place].role == Role::Close) {
      atoms[place].must_break |= atoms[place].newlines > 0;
      return;
    }
  } else {
    for (size_t i = at - 1; i > 0 && atoms[i].role == Role::Comment; --i) place = atoms[i].trails() ? place : i;
  }
  atoms[place].seam = seam;
  atoms[place].was_broken = atoms[place].newlines > 0 || (place == at && next.newlines > 0);
}

}  // namespace

std::vector<Atom> atoms_of(const Lexed& lexed) {
  std::vector<Atom> atoms = merged(lexed);
  std::vector<size_t> open;
  for (size_t i = 1; i < atoms.size(); ++i) {
    Atom& atom = atoms[i];
    const Atom& before = atoms[i - 1];
    atom.has_space = is_spaced(before, atom);
    atom.must_break = before.is_line_comment() || (atom.role == Role::Comment && !atom.trails());
    if (atom.role == Role::Open) open.push_back(i);
    if (atom.role != Role::Close) continue;
    atoms[open.back()].partner = static_cast<int>(i);
    open.pop_back();
  }
  for (size_t i = 1; i + 1 < atoms.size(); ++i) mark_seam(atoms, i);
  return atoms;
}

}  // namespace tkw::format
