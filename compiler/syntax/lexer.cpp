#include "compiler/syntax/lexer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string_view>

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/limits.h"
#include "compiler/support/unicode.h"
#include "runtime/module/element.h"

namespace tkw::syntax {
namespace {

using namespace std::string_view_literals;

constexpr std::array kKeywords = {"kernel"sv, "fn"sv,   "const"sv,  "import"sv, "let"sv,  "var"sv,   "for"sv, "while"sv,
                                  "if"sv,     "else"sv, "return"sv, "atomic"sv, "true"sv, "false"sv, "inf"sv, "nan"sv};
// Like the built-in functions, these are names that a declaration may hide.
constexpr std::array kUnreservedTypes = {"u16"sv, "u64"sv, "e2m1"sv, "e8m0"sv};
// `**` and `/=` are no operators, but the parser has advice for them.
constexpr std::array kPairs = {"<<"sv, ">>"sv, "<="sv, ">="sv, "=="sv, "!="sv, "&&"sv,
                               "||"sv, "+="sv, "-="sv, "*="sv, ".."sv, "**"sv, "/="sv};
constexpr std::string_view kSingles = "()[]{}<>,;:?@.=+-*/%&|^!~";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_line_end(char c) { return c == '\n' || c == '\r'; }

/// No-break, typographic and zero-width spaces, which come with text pasted from a layout class page.
bool is_space(char32_t code) {
  return code == ' ' || (code >= '\t' && code <= '\r') || code == 0xA0 || (code >= 0x2000 && code <= 0x200B) ||
         code == 0x202F || code == 0x3000 || code == 0xFEFF;
}

class Lexer {
 public:
  Lexer(FileId file, Diagnostics& diagnostics, std::vector<Token>* comments)
      : rest_(diagnostics.sources.text(file)), loc_{file, 1, 1}, diagnostics_(diagnostics), comments_(comments) {}

  std::vector<Token> run() {
    std::vector<Token> tokens;
    if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
    const bool readable = check_encoding();
    while (readable && skip_blanks() && diagnostics_.error_count() < limits::kErrors) {
      Token& token = tokens.emplace_back(Token{.loc = loc_});
      const char* const first = rest_.data();
      scan(token);
      token.end = loc_;
      token.spelling = {first, rest_.data()};
    }
    const SourceLoc end = tokens.empty() ? loc_ : tokens.back().end;
    tokens.push_back({.loc = end, .end = end});
    return tokens;
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    for (size_t i = 0; i < taken.size(); ++i) {
      if (taken[i] == '\n' || (taken[i] == '\r' && peek(i + 1) != '\n')) {
        loc_ = {loc_.file, loc_.line + 1, 1};
      } else if (!is_continuation_byte(taken[i])) {
        ++loc_.column;
      }
    }
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void take_comment(size_t count) {
    const SourceLoc loc = loc_;
    const std::string_view spelling = take(count);
    if (comments_ != nullptr) comments_->push_back({.loc = loc, .end = loc_, .spelling = spelling});
  }

  void reject(Token& token, Diag kind, std::string message, std::string remedy = {}) {
    token.kind = Token::Kind::Invalid;
    diagnostics_.error(kind, token.loc, std::move(message), std::move(remedy));
  }

  bool check_encoding() {
    const bool is_utf32 = rest_.starts_with("\xFF\xFE\0\0"sv) || rest_.starts_with("\0\0\xFE\xFF"sv);
    const bool marked = rest_.starts_with("\xFF\xFE") || rest_.starts_with("\xFE\xFF");
    const bool wide = rest_.size() >= 4 && ((peek(0) == 0 && peek(2) == 0) != (peek(1) == 0 && peek(3) == 0));
    if (!marked && !wide && rest_.find('\0') == std::string_view::npos) return true;
    const std::string_view found = is_utf32 ? "UTF-32" : marked || wide ? "UTF-16" : "not text";
    diagnostics_.error(Diag::BadEncoding, {loc_.file}, fmt::format("the file is {}", found),
                       "save the source as UTF-8");
    return false;
  }

  /// Whether a token follows.
  bool skip_blanks() {
    while (!rest_.empty()) {
      if (const auto character = decode_utf8(rest_); character && is_space(character->code)) {
        take(character->bytes);
      } else if (rest_.starts_with("//")) {
        take_comment(rest_.find_first_of("\r\n"));
      } else if (rest_.starts_with("/*")) {
        const size_t close = rest_.find("*/", 2);
        if (close == std::string_view::npos) {
          diagnostics_.error(Diag::Unterminated, loc_, "this comment never ends", "close it with `*/`");
        }
        take_comment(close == std::string_view::npos ? close : close + 2);
      } else {
        return true;
      }
    }
    return false;
  }

  void scan(Token& token) {
    if (is_letter(peek())) return scan_word(token);
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) return scan_number(token);
    if (peek() == '"') return scan_string(token);
    const bool is_pair = std::ranges::count(kPairs, rest_.substr(0, 2)) != 0;
    if (!is_pair && kSingles.find(peek()) == std::string_view::npos) return scan_stray(token);
    token.kind = Token::Kind::Punctuation;
    token.text = take(is_pair ? 2 : 1);
  }

  size_t end_of_word(size_t from) const {
    while (is_letter(peek(from)) || is_digit(peek(from))) ++from;
    return from;
  }

  void scan_word(Token& token) {
    token.text = take(end_of_word(0));
    token.kind = Token::Kind::Identifier;
    if (std::ranges::count(kKeywords, token.text) != 0) token.kind = Token::Kind::Keyword;
    if (parse_element(token.text) && std::ranges::count(kUnreservedTypes, token.text) == 0)
      token.kind = Token::Kind::Type;
    if (token.text.size() > limits::kNameBytes) {
      reject(token, Diag::LimitExceeded, fmt::format("this name is longer than {} characters", limits::kNameBytes));
    }
  }

  void scan_number(Token& token) {
    const bool is_hex = peek() == '0' && (peek(1) == 'x' || peek(1) == 'X');
    size_t length = end_of_word(0);
    if (!is_hex && peek(length) == '.' && peek(length + 1) != '.') length = end_of_word(length + 1);
    const bool has_sign = peek(length) == '+' || peek(length) == '-';
    if (!is_hex && has_sign && (peek(length - 1) | 0x20) == 'e') length = end_of_word(length + 1);
    token.kind = Token::Kind::Number;
    token.text = take(length);

    const char* const first = token.text.data() + (is_hex ? 2 : 0);
    const char* const last = token.text.data() + token.text.size();
    std::from_chars_result parsed{};
    if (!is_hex && token.text.find_first_of(".eE") != std::string::npos) {
      parsed = std::from_chars(first, last, token.number.emplace<double>());
    } else {
      uint64_t bits = 0;
      parsed = std::from_chars(first, last, bits, is_hex ? 16 : 10);
      token.number = static_cast<int64_t>(bits);
    }
    if (parsed.ptr != last || parsed.ec == std::errc::invalid_argument) {
      reject(token, Diag::BadNumber, fmt::format("`{}` is not a number", token.text),
             token.text.find('_') != std::string::npos
                 ? "write its digits without separators"
                 : "a literal has no suffix: it takes the type that its context needs");
    } else if (parsed.ec != std::errc()) {
      reject(token, Diag::BadNumber, fmt::format("`{}` does not fit in 64 bits", token.text));
    }
  }

  void scan_string(Token& token) {
    token.kind = Token::Kind::String;
    take(1);
    while (peek() != '"') {
      if (rest_.empty() || is_line_end(peek())) {
        return reject(token, Diag::Unterminated, "this string never ends", "close it with `\"` on the same line");
      }
      const size_t escape = peek() == '\\' ? "nt\"\\"sv.find(peek(1)) : std::string_view::npos;
      if (escape != std::string_view::npos) {
        token.text += "\n\t\"\\"[escape];
        take(2);
      } else {
        token.text += take(1);
      }
    }
    take(1);
  }

  void scan_stray(Token& token) {
    const std::optional<Character> character = decode_utf8(rest_);
    const auto lead = static_cast<unsigned char>(peek());
    token.text = take(character ? character->bytes : 1);
    if (!character) {
      return reject(token, Diag::BadEncoding, fmt::format("the byte 0x{:02X} is not UTF-8", lead),
                    "save the source as UTF-8");
    }
    const char32_t code = character->code;
    const std::string number = fmt::format("U+{:04X}", static_cast<uint32_t>(code));
    if (code == '#') {
      reject(token, Diag::ForeignSyntax, "`#` does not start a comment", "write `// like this`");
    } else if (code == '\'' || (code >= 0x2018 && code <= 0x201F)) {
      reject(token, Diag::BadCharacter, fmt::format("{} quote ({})", code == '\'' ? "single" : "curly", number),
             "put a string between straight double quotes, `\"`");
    } else if (code == 0x2212 || (code >= 0x2010 && code <= 0x2015)) {
      return reject(token, Diag::BadCharacter, fmt::format("typographic dash ({})", number), "write a plain `-`");
    } else {
      const std::string shown = !is_printable(code) ? "" : fmt::format("`{}` ", token.text);
      // One error is enough for a word in another script.
      while (code >= 0x80 && (is_letter(peek()) || static_cast<unsigned char>(peek()) >= 0x80)) take(1);
      return reject(token, Diag::BadCharacter, fmt::format("unexpected character {}({})", shown, number),
                    "outside comments and strings, source is ASCII");
    }
    // What follows was meant as a comment or a string.
    take(rest_.find_first_of(code == '#' ? "\r\n" : ";\r\n"));
  }

  std::string_view rest_;
  SourceLoc loc_;
  Diagnostics& diagnostics_;
  std::vector<Token>* comments_;
};

}  // namespace

std::vector<Token> lex(FileId file, Diagnostics& diagnostics, std::vector<Token>* comments) {
  return Lexer(file, diagnostics, comments).run();
}

}  // namespace tkw::syntax
