#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/diagnostics.h"
#include "runtime/module/formula.h"

namespace tkw::syntax {

struct Token {
  enum class Kind : uint8_t {
    Identifier,  ///< Contextual words such as `tile` too.
    Keyword,
    Type,
    Number,
    String,
    Punctuation,
    Invalid,  ///< Reported already.
    End,
  };

  Kind kind = Kind::End;
  std::string text;  ///< As written; for a string, its contents.
  Number number = int64_t{0};
  SourceLoc loc;
  SourceLoc end;              ///< Just past it.
  std::string_view spelling;  ///< Its bytes in the source.
};

/// The tokens of a file of `diagnostics.sources`. The last is an `End`. Of a comment, only the place and the spelling
/// are set.
std::vector<Token> lex(FileId file, Diagnostics& diagnostics, std::vector<Token>* comments = nullptr);

}  // namespace tkw::syntax
