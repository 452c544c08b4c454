#include "compiler/format/lexemes.h"

#include <algorithm>

namespace tkw::format {
namespace {

using Kind = syntax::Token::Kind;

class Reader {
 public:
  explicit Reader(Lexed& lexed) : lexed_(lexed) {}

  void run() {
    for (; at_ < lexed_.size(); ++at_) {
      Lexeme& lexeme = lexed_.code[at_];
      recover();
      lexeme.role = role();
      if (lexeme.role == Role::Close || lexeme.role == Role::BlockClose) close();
      lexeme.parent = innermost();
      lexeme.statement = statement_;
      if (lexeme.role == Role::Open || lexeme.role == Role::BlockOpen) open_.push_back({at_});
      if (lexeme.role == Role::Semicolon || lexeme.role == Role::BlockOpen || lexeme.role == Role::BlockClose)
        start_statement(at_ + 1);
    }
  }

 private:
  struct Bracket {
    int at = -1;
    int questions = 0;  ///< Each `?` directly in it that awaits its `:`.
  };

  const Lexeme& peek(int ahead = 0) const { return lexed_[at_ + ahead]; }
  bool at(std::initializer_list<std::string_view> texts, int ahead = 0) const {
    return peek(ahead).kind != Kind::String && is_one_of(peek(ahead).text, texts);
  }
  int innermost() const { return open_.back().at; }
  bool is_in(std::string_view bracket) const { return lexed_[innermost()].is(Role::Open, bracket); }
  bool follows_operand() const {
    const Role before = peek(-1).role;
    return at_ > statement_ && (before == Role::Name || before == Role::Literal || before == Role::Close);
  }
  bool is_at_set() const { return at({"{"}) && peek(-1).is(Role::Word, "in"); }

  void close() {
    if (innermost() < 0) return;
    lexed_.code[innermost()].partner = at_;
    open_.pop_back();
  }

  void start_statement(int first) {
    statement_ = first;
    open_.back().questions = 0;
  }

  /// Ends the brackets, the statement and the blocks that cannot reach past this token.
  void recover() {
    const bool is_named = peek(1).kind == Kind::Identifier;
    const bool names_declaration = is_named && (at({"kernel", "fn"}) || (at({"program"}) && at_ == statement_));
    const bool declares = peek().kind == Kind::End || at({"import"}) || names_declaration;
    const bool starts = declares || at({"let", "var", "const", "for", "while", "return"});
    const bool ends = at({";"}) || (at({"{"}) && !is_at_set()) || (at({"}"}) && !is_in("{"));
    while (innermost() >= 0 && (declares || ((starts || ends) && lexed_[innermost()].role == Role::Open))) close();
    if (starts) start_statement(at_);
  }

  Role role() {
    switch (peek().kind) {
      case Kind::End: return Role::End;
      case Kind::Punctuation: return punctuation_role();
      case Kind::Identifier: return is_word() ? Role::Word : Role::Name;
      case Kind::Keyword: return at({"true", "false", "inf", "nan"}) ? Role::Literal : Role::Word;
      default: return Role::Literal;
    }
  }

  /// No two operands are neighbours, so most words show by their place, whatever they are.
  bool is_word() const {
    const Lexeme& before = peek(-1);
    if (at_ == statement_) {
      if (at({"break"}) && at({";", "}"}, 1)) return true;
      if (at({"require", "assume"})) return !at({"=", "+=", "-=", "*=", "["}, 1);
      const bool is_directive = lexed_[lexed_[innermost()].statement].is(Role::Word, "schedule");
      return is_directive || peek(1).kind != Kind::Punctuation || at({"{"}, 1);
    }
    const bool is_in_heading = is_in("(") && lexed_[innermost()].parent < 0;
    if (is_in_heading && at({"(", ","}, -1)) return peek(1).kind == Kind::Identifier;
    if (is_in_heading && at({":"}, -1)) return peek(1).kind == Kind::Identifier || peek(1).kind == Kind::Type;
    return follows_operand() || before.is(Role::Joiner, ".") || before.is(Role::Word, "reversed");
  }

  Role punctuation_role() {
    const bool follows_heading = peek(-1).role == Role::Name && at_ - 1 - statement_ == (innermost() < 0 ? 1 : 0) &&
                                 !lexed_[statement_].is(Role::Word, "const");
    if (at({"(", "["}) || is_at_set() || (at({"<"}) && follows_heading)) return Role::Open;
    if (at({")", "]"})) return lexed_[innermost()].role == Role::Open ? Role::Close : Role::Suffix;
    if ((at({">"}) && is_in("<")) || (at({"}"}) && is_in("{"))) return Role::Close;
    if (at({"{"})) return Role::BlockOpen;
    if (at({"}"})) return Role::BlockClose;
    if (at({","})) return Role::Comma;
    if (at({";"})) return Role::Semicolon;
    if (at({".", ".."})) return Role::Joiner;
    int& questions = open_.back().questions;
    if (at({":"}) && questions == 0) return Role::Suffix;
    questions += at({"?"}) ? 1 : at({":"}) ? -1 : 0;
    return at({"@", "!", "~"}) || (at({"-"}) && !follows_operand()) ? Role::Prefix : Role::Infix;
  }

  Lexed& lexed_;
  int at_ = 0;
  int statement_ = 0;
  std::vector<Bracket> open_ = {{}};  ///< The first stands for the file.
};

}  // namespace

Lexed::Lexed(std::string source) {
  const FileId file = scratch->sources.add("", std::move(source));
  for (syntax::Token& token : syntax::lex(file, *scratch, &comments)) code.push_back({std::move(token)});
  Reader(*this).run();
}

bool Lexed::is_in_schedule(int index) const {
  const Lexeme& block = (*this)[(*this)[(*this)[index].statement].parent];
  return (*this)[block.statement].is(Role::Word, "schedule");
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

}  // namespace tkw::format
