#include "compiler/editor/highlights.h"

#include <algorithm>

#include "compiler/format/page.h"
#include "runtime/module/element.h"

namespace tkw::editor {
namespace {

Category category_of_name(const Analysis& analysis, Spot spot) {
  const Symbol* symbol = analysis.names().at(spot);
  if (symbol == nullptr) {
    if (parse_element(analysis[spot].text)) return Category::Type;
    if (format::is_one_of(analysis[spot].text, {"none", "undefined"})) return Category::Keyword;
    return analysis[{spot.file, spot.token + 1}].is(Role::Open, "(") ? Category::Function : Category::Value;
  }
  return category_of(*symbol);
}

std::optional<Category> category_at(const Analysis& analysis, Spot spot) {
  const Lexeme& lexeme = analysis[spot];
  if (lexeme.role == Role::Name) return category_of_name(analysis, spot);
  if (lexeme.role == Role::Word) return Category::Keyword;
  if (lexeme.role != Role::Literal || lexeme.kind == Lexeme::Kind::Invalid) return std::nullopt;
  return lexeme.kind == Lexeme::Kind::String ? Category::String
         : lexeme.kind == Lexeme::Kind::Type ? Category::Type
                                             : Category::Number;
}

}  // namespace

Category category_of(const Symbol& symbol) {
  switch (symbol.kind) {
    case Symbol::Kind::Kernel:
    case Symbol::Kind::Program:
    case Symbol::Kind::Function: return Category::Function;
    case Symbol::Kind::Constant:
    case Symbol::Kind::Tuned: return Category::Constant;
    case Symbol::Kind::Parameter: return Category::Parameter;
    case Symbol::Kind::Dimension: return Category::Dimension;
    default: return Category::Value;
  }
}

std::vector<Highlight> highlights_of(const Analysis& analysis) {
  const Lexed& file = analysis.file(0);
  std::vector<Highlight> all;
  const auto add = [&](const syntax::Token& token, Category category) {
    for (SourceLoc from = token.loc; from.line <= token.end.line; from = {from.file, from.line + 1, 1}) {
      SourceLoc to = token.end;
      if (from.line < to.line) to = {from.file, from.line, 1 + format::width_of(file.scratch->sources.line(from))};
      const Position start = analysis.positions(0).position_of(from);
      const int length = analysis.positions(0).position_of(to).character - start.character;
      if (length > 0) all.push_back({start, length, category});
    }
  };
  for (Spot spot; spot.token < file.size(); ++spot.token) {
    if (const std::optional<Category> category = category_at(analysis, spot)) add(analysis[spot], *category);
  }
  for (const syntax::Token& comment : file.comments) add(comment, Category::Comment);
  std::ranges::sort(all, {}, &Highlight::start);
  return all;
}

}  // namespace tkw::editor
