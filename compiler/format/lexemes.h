#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/syntax/lexer.h"

/// A file as tokens and brackets, for the tools that must keep every token or bear half-typed text, and so cannot use
/// the syntax tree. What they know of the grammar is here, and of declarations in editor/names.cpp.
namespace tkw::format {

/// What a token does where it stands.
enum class Role : uint8_t {
  Name,     ///< An identifier that denotes something.
  Literal,  ///< A number, a string or a type.
  Word,     ///< A keyword, or an identifier that acts as one here, such as `tile` or `by`.
  Prefix,
  Infix,
  Joiner,  ///< `.` and `..`
  Suffix,  ///< A `:` that is not part of `?:`.
  Comma,
  Semicolon,
  Open,  ///< Also the `<` of `gemm<T = f16>`, and the `{` of a set.
  Close,
  BlockOpen,
  BlockClose,
  Comment,  ///< Never among `Lexed::code`.
  End,
};

struct Lexeme : syntax::Token {
  Role role = Role::End;
  int parent = -1;    ///< The innermost bracket or block that is open round it.
  int partner = -1;   ///< Of an opening one: its closing one, or the token that showed it to be left open.
  int statement = 0;  ///< Where its statement starts. One with a block reaches only to the `{`.

  bool is(Role wanted, std::string_view written) const { return role == wanted && text == written; }
};

/// Its places are all in file 0.
struct Lexed {
  /// Gives some reading of any text, and reports nothing.
  explicit Lexed(std::string source);

  /// An index outside the file gives the last token, which is an `End`.
  const Lexeme& operator[](int index) const { return index >= 0 && index < size() ? code[index] : code.back(); }
  int size() const { return static_cast<int>(code.size()); }
  std::string_view text() const { return scratch->sources.text(FileId(0)); }
  /// Whether it is directly or indirectly in the block of a `schedule`.
  bool is_in_schedule(int index) const;

  std::shared_ptr<Diagnostics> scratch = std::make_shared<Diagnostics>();  ///< Owns what spellings view.
  std::vector<Lexeme> code;
  std::vector<syntax::Token> comments;
};

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices);

}  // namespace tkw::format
