#include "compiler/syntax/cursor.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/limits.h"

namespace tkw::syntax {
namespace {

std::string describe(const Token& token) {
  if (token.kind == Token::Kind::End) return "the end of the input";
  return token.kind == Token::Kind::String ? "a string" : fmt::format("`{}`", token.text);
}

/// Whether the rest of the line after `last` is a comment that may have been meant as Python's floor division.
bool looks_like_floor_division(const Sources& sources, const Token& last) {
  const std::string_view line = sources.line(last.end);
  const size_t comment = line.find("//");
  return comment != std::string_view::npos && line.find(';', comment) != std::string_view::npos;
}

}  // namespace

const Token& Cursor::peek(size_t ahead) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

const Token& Cursor::next() {
  const Token& token = peek();
  if (token.kind != Token::Kind::End) ++position_;
  return token;
}

bool Cursor::at(std::string_view text, size_t ahead) const {
  return peek(ahead).text == text && !at(Token::Kind::String, ahead) && !at(Token::Kind::Invalid, ahead);
}

bool Cursor::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Cursor::expect(std::string_view text) {
  if (accept(text)) return;
  const Token* last = position_ > 0 ? &tokens_[position_ - 1] : nullptr;
  const bool ends_line = last != nullptr && last->end.line < peek().loc.line;
  std::string remedy = text == "{" && at(":") ? "a block goes between `{` and `}`" : "";
  if (ends_line && looks_like_floor_division(diagnostics_.sources, *last)) {
    remedy = "`//` starts a comment; to divide and round down, write `/` for integers or `floor(a / b)` for floats";
  }
  if (ends_line && text == ";") {
    // The statement is whole but for this, so parsing goes on.
    diagnostics_.error(Diag::UnexpectedToken, last->end, "expected `;` at the end of the statement", remedy);
    if (diagnostics_.error_count() >= limits::kErrors) position_ = tokens_.size() - 1;
    return;
  }
  fail_expected(fmt::format("`{}`", text), remedy);
}

Name Cursor::name(std::string_view what) {
  if (!at(Token::Kind::Identifier)) {
    const bool reserved = at(Token::Kind::Keyword) || at(Token::Kind::Type);
    fail_expected(what, reserved ? fmt::format("`{}` is a reserved word", peek().text) : "");
  }
  const Token& token = next();
  return {token.text, token.loc};
}

void Cursor::fail(Diag kind, SourceLoc loc, std::string message, std::string remedy) {
  const bool repeats = !diagnostics_.all().empty() && diagnostics_.all().back().loc == loc;
  if (!repeats && diagnostics_.error_count() < limits::kErrors) {
    diagnostics_.error(kind, loc, std::move(message), std::move(remedy));
  }
  if (kind == Diag::LimitExceeded || diagnostics_.error_count() >= limits::kErrors) position_ = tokens_.size() - 1;
  throw SyntaxError{};
}

void Cursor::fail_expected(std::string_view what, std::string remedy) {
  // An earlier error explains these two.
  if (at(Token::Kind::Invalid) || (at(Token::Kind::End) && diagnostics_.has_errors())) throw SyntaxError{};
  fail(Diag::UnexpectedToken, peek().loc, fmt::format("expected {}, found {}", what, describe(peek())),
       std::move(remedy));
}

Scoped<int> Cursor::nest() {
  if (depth_ >= limits::kNesting) {
    fail(Diag::LimitExceeded, peek().loc, fmt::format("the nesting here is deeper than {} levels", limits::kNesting),
         "name the inner parts with `let` or `fn`");
  }
  return {depth_, depth_ + 1};
}

bool Cursor::at_declaration() const {
  const bool named = (at("kernel") || at("fn")) && at(Token::Kind::Identifier, 1);
  const bool is_program = at("program") && at(Token::Kind::Identifier, 1) && (at("(", 2) || at("<", 2));
  return named || is_program || (at("import") && at(Token::Kind::String, 1)) || at(Token::Kind::End);
}

void Cursor::skip_statement(size_t start) {
  int open = 0;
  for (size_t i = start; i < position_; ++i) {
    if (tokens_[i].kind == Token::Kind::Punctuation) open += (tokens_[i].text == "{") - (tokens_[i].text == "}");
  }
  while (!at_declaration() && (open > 0 || !at("}"))) {
    const bool is_comment = at(Token::Kind::Invalid) && peek().text == "#";
    open += (at("{") ? 1 : 0) - (at("}") ? 1 : 0);
    const bool ends = at(";") || is_comment || (at("}") && !at("else", 1) && !at(",", 1) && !at(";", 1));
    next();
    if (ends && open <= 0) return;
  }
}

}  // namespace tkw::syntax
