#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/scoped.h"
#include "compiler/syntax/lexer.h"
#include "compiler/syntax/tree.h"

namespace tkw::syntax {

/// Thrown once a syntax error is reported, and caught where parsing can resume.
struct SyntaxError {};

/// The parser's place in a file's tokens.
class Cursor {
 public:
  Cursor(FileId file, Diagnostics& diagnostics) : tokens_(lex(file, diagnostics)), diagnostics_(diagnostics) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  /// Whether that token is this word or punctuation.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool at(Token::Kind kind, size_t ahead = 0) const { return peek(ahead).kind == kind; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// `what` is as in "a dimension".
  Name name(std::string_view what);

  /// Calls `item` for each entry of a list that `close` ends. A trailing comma is fine.
  template <typename Item>
  void list(std::string_view close, const Item& item) {
    while (!at(close)) {
      item();
      if (!accept(",")) break;
    }
    expect(close);
  }

  [[noreturn]] void fail(Diag kind, SourceLoc loc, std::string message, std::string remedy = {});
  [[noreturn]] void fail_expected(std::string_view what, std::string remedy = {});

  /// Counts one level of nesting while the result lives.
  Scoped<int> nest();

  /// Whether a `kernel`, `program`, `fn` or `import` starts here, or the file ends.
  bool at_declaration() const;
  /// After an error in the statement that began at `start`: moves past its `;` or its block.
  void skip_statement(size_t start);
  size_t position() const { return position_; }

  bool in_program = false;  ///< Its calls are of kernels, and its directives are its own.

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  Diagnostics& diagnostics_;
};

}  // namespace tkw::syntax
