#include "compiler/editor/completion.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/editor/hover.h"
#include "compiler/ir/spelling.h"
#include "compiler/sema/builtins.h"

namespace tkw::editor {
namespace {

using format::is_one_of;
using Words = std::initializer_list<std::string_view>;

bool is_in_comment(const Lexed& file, SourceLoc cursor) {
  const auto after = std::ranges::lower_bound(file.comments, cursor, {}, &syntax::Token::loc);
  if (after == file.comments.begin()) return false;
  const syntax::Token& comment = *std::prev(after);
  return comment.spelling.starts_with("//") ? cursor.line == comment.loc.line : cursor < comment.end;
}

/// Chooses by the token before the word that is being typed.
class Completer {
 public:
  Completer(const Analysis& analysis, int token)
      : analysis_(analysis), file_(analysis.file(0)), token_(token), before_(file_[token - 1]) {
    const bool opens = before_.role == Role::Open || before_.role == Role::BlockOpen;
    bracket_ = opens ? token - 1 : before_.parent;
    owner_ = analysis.names().owner_of({0, token - 1});
    if (before_.role == Role::BlockClose && before_.parent < 0) owner_ = nullptr;
  }

  std::vector<Completion> run() {
    const bool starts = token_ == 0 || before_.role == Role::Semicolon || before_.role == Role::BlockOpen ||
                        before_.role == Role::BlockClose;
    const bool starts_entry = before_.role == Role::Open || before_.role == Role::Comma;
    const std::string& statement = file_[before_.statement].text;
    const bool follows_opener = before_.role == Role::Word && before_.statement == token_ - 1;
    const bool lists_dims = is_one_of(statement, {"workgroup", "tile", "for", "invariant"}) &&
                            (follows_opener || (starts_entry && file_[bracket_].role == Role::BlockOpen));
    if (starts) {
      add_statements();
    } else if (follows_opener &&
               is_one_of(statement, {"let", "var", "const", "temp", "tune", "kernel", "program", "fn"})) {
      return {};
    } else if (before_.is(Role::Word, "in") && statement == "for") {
      all_.push_back({"range", Category::Function, "range(start, stop, step)"});
    } else if (before_.is(Role::Prefix, "@") || lists_dims || (starts_entry && file_[bracket_].is(Role::Open, "["))) {
      add_symbols(true);
    } else if (before_.role == Role::Name || before_.role == Role::Literal || before_.role == Role::Close) {
      add_words({"by", "into", "in", "like", "upto", "where", "reversed", "if", "else", "with"});
    } else {
      if (starts_entry && bracket_ >= 0 && file_[bracket_].parent < 0 && owner_ != nullptr &&
          owner_->is_entry_point()) {
        add_words({"out", "inout"});
      } else {
        add_values();
      }
    }
    return std::move(all_);
  }

 private:
  void add_words(std::span<const std::string_view> words) {
    for (const std::string_view word : words) all_.push_back({std::string(word)});
  }
  void add_words(Words words) { add_words(std::span(words)); }

  void add(const Symbol& symbol) {
    all_.push_back({std::string(symbol.name), category_of(symbol), declaration_of(analysis_, symbol)});
  }

  void add_statements() {
    if (owner_ == nullptr) return add_words({"kernel", "program", "fn", "const", "import"});
    if (file_[file_[bracket_].statement].is(Role::Word, "schedule"))
      return owner_->kind == Symbol::Kind::Program ? add_words({"join", "overlap"}) : add_words(ir::kDirectiveWords);
    if (owner_->kind == Symbol::Kind::Program) {
      for (const auto& [spot, symbol] : analysis_.names().symbols()) {
        if (symbol.is_entry_point() && &symbol != owner_) add(symbol);
      }
      add_words({"temp"});
    }
    add_values();
    add_words({"let", "var", "const", "for", "while", "if", "else", "break", "return"});
    if (owner_->is_entry_point() && file_[bracket_].parent < 0)
      add_words({"workgroup", "tile", "wave", "tune", "require", "assume", "invariant", "dim", "schedule"});
  }

  /// The innermost first. In a function, any parameter may be a dimension.
  void add_symbols(bool only_dims) {
    const Names& names = analysis_.names();
    const bool sees_inner_values = file_.is_in_schedule(token_ - 1);
    for (const bool own : {true, false}) {
      for (auto entry = names.symbols().rbegin(); entry != names.symbols().rend(); ++entry) {
        const Symbol& symbol = entry->second;
        if (own ? owner_ == nullptr || symbol.owner != owner_ : symbol.owner != nullptr) continue;
        const bool may_be_dim = symbol.kind == Symbol::Kind::Dimension ||
                                (own && symbol.kind == Symbol::Kind::Parameter && !owner_->is_entry_point());
        const bool is_visible = names.look_up({0, at()}, symbol.name) == &symbol || (own && sees_inner_values);
        if (is_visible && (may_be_dim || !only_dims)) add(symbol);
      }
    }
  }

  /// The token whose scope the cursor has. The next one may be past the end of an unfinished statement.
  int at() const {
    const bool follows_statement =
        before_.role == Role::Semicolon || before_.role == Role::BlockClose || before_.role == Role::BlockOpen;
    return follows_statement && owner_ != nullptr ? std::min(token_, owner_->to) : token_ - 1;
  }

  void add_values() {
    add_symbols(false);
    for (const sema::Builtin& builtin : sema::builtins()) {
      if (analysis_.names().look_up({0, at()}, builtin.name) == nullptr)
        all_.push_back(
            {std::string(builtin.name), Category::Function, fmt::format("{}({})", builtin.name, builtin.usage)});
    }
    if (owner_ != nullptr && owner_->kind == Symbol::Kind::Program) add_words({"view", "split", "join", "undefined"});
    for (int element = 0; element <= static_cast<int>(Element::F64); ++element)
      all_.push_back({std::string(name_of(static_cast<Element>(element))), Category::Type});
    add_words({"true", "false", "inf", "nan", "none", "atomic"});
  }

  const Analysis& analysis_;
  const Lexed& file_;
  int token_;
  const Lexeme& before_;
  int bracket_ = -1;  ///< The innermost bracket or block round the cursor.
  const Symbol* owner_ = nullptr;
  std::vector<Completion> all_;
};

}  // namespace

std::vector<Completion> completions_at(const Analysis& analysis, Position position) {
  const SourceLoc cursor = analysis.positions(0).place_of(position);
  if (is_in_comment(analysis.file(0), cursor)) return {};
  const std::optional<Spot> word = analysis.word_at(position);
  if (!word) return Completer(analysis, analysis.spot_at(cursor).token).run();
  const Lexeme::Kind kind = analysis[*word].kind;
  const bool is_text = kind == Lexeme::Kind::String || kind == Lexeme::Kind::Number || kind == Lexeme::Kind::Invalid;
  return is_text ? std::vector<Completion>() : Completer(analysis, word->token).run();
}

}  // namespace tkw::editor
