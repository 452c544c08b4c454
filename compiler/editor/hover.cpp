#include "compiler/editor/hover.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/sema/builtins.h"

namespace tkw::editor {
namespace {

using Kind = Symbol::Kind;

std::string source_of(const Lexed& file, int first, int last) {
  last = std::clamp(last, first, file.size() - 2);
  std::string text(file[first].spelling.begin(), file[last].spelling.end());
  std::erase(text, '\r');
  return text;
}

/// The entry of a list or of a constraint that has this token.
std::string entry_of(const Lexed& file, int token) {
  const auto is_within = [&](int at) {
    const bool separates = file[at].role == Role::Comma || file[at].role == Role::Semicolon;
    const bool is_outside = file[at].parent < file[token].parent || file[at].statement != file[token].statement;
    return file[at].role != Role::End && !is_outside && !(separates && file[at].parent == file[token].parent);
  };
  int last = token;
  while (is_within(last + 1)) ++last;
  const bool has_access = file[token - 1].role == Role::Word && file[token].statement != token - 1;
  return source_of(file, has_access ? token - 1 : token, last);
}

/// The `dim` constraint of a dimension, which need not be where it is first named.
std::string dimension_of(const Analysis& analysis, const Symbol& dim) {
  const Lexed& file = analysis.file(dim.spot.file);
  for (int at = dim.spot.token; at < dim.to; ++at) {
    const bool is_defined = file[at + 1].is(Role::Infix, "=") || file[at + 1].is(Role::Word, "like");
    if (is_defined && file[at].text == dim.name && file[file[at].statement].is(Role::Word, "dim"))
      return "dim " + entry_of(file, at);
  }
  return fmt::format("dim {}", dim.name);
}

/// The comment that ends the line of a declaration, or else those directly above it.
std::string comments_on(const Lexed& file, const Symbol& symbol) {
  const int first = file[symbol.spot.token].statement;
  const bool is_in_heading = symbol.owner != nullptr && first == symbol.owner->from;
  const int line = file[symbol.spot.token].loc.line;
  auto after = std::ranges::upper_bound(file.comments, file[symbol.spot.token].loc, {}, &syntax::Token::loc);
  if (after != file.comments.end() && after->loc.line == line) return std::string(after->spelling) + "\n";
  if (is_in_heading) return {};
  std::string text;
  const int code_line = first > 0 ? file[first - 1].end.line : 0;
  for (int below = file[first].loc.line; after != file.comments.begin(); below = after->loc.line) {
    if ((--after)->end.line != below - 1 || after->loc.line <= code_line) break;
    text.insert(0, std::string(after->spelling) + "\n");
  }
  return text;
}

/// The fence is longer than any run of backquotes within, so that a comment stays text.
std::string fenced(const std::string& source) {
  size_t run = 0;
  size_t longest = 2;
  for (const char byte : source) longest = std::max(longest, run = byte == '`' ? run + 1 : 0);
  return fmt::format("{0}tkw\n{1}\n{0}\n", std::string(longest + 1, '`'), source);
}

}  // namespace

std::string declaration_of(const Analysis& analysis, const Symbol& symbol) {
  const Lexed& file = analysis.file(symbol.spot.file);
  const int token = symbol.spot.token;
  const std::string type = analysis.type_of(symbol);
  const std::string typed = std::string(symbol.name) + (type.empty() ? "" : ": " + type);
  switch (symbol.kind) {
    case Kind::Kernel:
    case Kind::Program:
    case Kind::Function: return source_of(file, symbol.from, end_of_statement(file, token) - 2);
    case Kind::Constant: return "const " + entry_of(file, token);
    case Kind::Tuned: return "tune " + entry_of(file, token);
    case Kind::Parameter: return type.empty() ? entry_of(file, token) : typed;
    case Kind::Dimension: return dimension_of(analysis, symbol);
    case Kind::Let: return "let " + typed;
    case Kind::Var: return "var " + typed;
    case Kind::Temp: return "temp " + typed;
  }
  return typed;
}

std::string hover_text(const Analysis& analysis, const Inferences& inferences, Spot spot) {
  const Symbol* symbol = analysis.names().at(spot);
  if (symbol == nullptr) {
    const bool is_called =
        analysis[spot].role == Role::Name && analysis[{spot.file, spot.token + 1}].is(Role::Open, "(");
    const sema::Builtin* builtin = is_called ? sema::find_builtin(analysis[spot].text) : nullptr;
    return builtin == nullptr
               ? ""
               : fenced(fmt::format("{}({})", builtin->name, builtin->usage)) + "\nA built-in function.\n";
  }
  const Lexed& file = analysis.file(symbol->spot.file);
  // The standard library has no file to go to, so this shows the body too.
  const bool is_standard = analysis.path(symbol->spot.file).empty() && symbol->kind == Kind::Function;
  std::string text = fenced(comments_on(file, *symbol) + (is_standard ? source_of(file, symbol->from, symbol->to)
                                                                      : declaration_of(analysis, *symbol)));
  const auto facts = inferences.facts.find(symbol);
  if (facts == inferences.facts.end()) return text;
  text += "\n";
  for (const std::string& fact : facts->second) text += "- " + fact + "\n";
  const auto premise = inferences.premises.find(symbol->owner != nullptr ? symbol->owner : symbol);
  return premise == inferences.premises.end() ? text : text + "\n" + premise->second + "\n";
}

}  // namespace tkw::editor
