#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "runtime/sim/ptx/lexer.h"
#include "runtime/sim/ptx/syntax.h"

namespace tkw::sim {
namespace {

constexpr int kMaxOperandDepth = 4;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 26;  ///< Of all those in a module, with their padding.

std::optional<Space> parse_space(std::string_view directive) {
  if (directive == ".reg") return Space::Register;
  if (directive == ".global") return Space::Global;
  if (directive == ".shared") return Space::Shared;
  if (directive == ".local") return Space::Local;
  if (directive == ".param") return Space::Param;
  if (directive == ".const") return Space::Const;
  return std::nullopt;
}

template <typename T, typename... Base>
bool parse_whole(std::string_view digits, T& value, Base... base) {
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, value, base...);
  return result.ec == std::errc{} && result.ptr == end;
}

std::optional<Operand> parse_number(std::string_view token) {
  Operand number{.kind = Operand::Kind::Integer};
  if (token.ends_with('U')) token.remove_suffix(1);
  const char prefix = token.size() > 2 && token[0] == '0' ? static_cast<char>(token[1] | 0x20) : '\0';
  bool valid = false;
  if (prefix == 'x' || prefix == 'b' || prefix == 'f' || prefix == 'd') {
    if (prefix == 'f') number.kind = Operand::Kind::Single;
    if (prefix == 'd') number.kind = Operand::Kind::Double;
    valid = parse_whole(token.substr(2), number.value, prefix == 'b' ? 2 : 16);
  } else if (token.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    valid = parse_whole(token, value);
    number = {.kind = Operand::Kind::Double, .value = std::bit_cast<uint64_t>(value)};
  } else {
    valid = parse_whole(token, number.value, token[0] == '0' ? 8 : 10);
  }
  return valid ? std::optional(number) : std::nullopt;
}

/// The text of a string token, whose escapes are a backslash before a character or three octal digits.
std::string unquote(std::string_view token) {
  std::string result;
  for (size_t i = 1; i + 1 < token.size(); ++i) {
    unsigned code = 0;
    if (token[i] == '\\' && parse_whole(token.substr(i + 1, 3), code, 8)) {
      result += static_cast<char>(code);
      i += 3;
    } else {
      result += token[i] == '\\' ? token[++i] : token[i];
    }
  }
  return result;
}

class Parser {
 public:
  explicit Parser(std::string_view ptx) : lexer_(ptx) {}

  Module parse() {
    while (!lexer_.at_end()) module_directive();
    return std::move(module_);
  }

 private:
  void module_directive() {
    if (lexer_.accept(".visible") || lexer_.accept(".extern") || lexer_.accept(".weak") || debug_directive()) return;
    if (lexer_.accept(".version")) {
      const double version = to_double(kF64, number().value);
      if (version >= 1 && version < 100) module_.version = static_cast<int>(std::lround(10 * version));
    } else if (lexer_.accept(".address_size")) {
      number();
    } else if (lexer_.accept(".target")) {
      target();
    } else if (lexer_.accept(".entry")) {
      module_.entries.push_back(entry());
    } else if (lexer_.accept(".func") || lexer_.accept(".section")) {
      skip_definition();
    } else if (parse_space(lexer_.peek())) {
      for (Variable& variable : declaration()) {
        if (variable.space != Space::Shared) static_bytes_ += variable.bytes + variable.alignment;
        if (static_bytes_ > kMaxVariableBytes) lexer_.fail_expecting("variables that take less memory");
        module_.variables.push_back(std::move(variable));
      }
    } else {
      lexer_.fail_expecting("a directive");
    }
  }

  void target() {
    std::string_view name = lexer_.peek();
    module_.specific = name.ends_with('a');
    if (module_.specific) name.remove_suffix(1);
    if (!name.starts_with("sm_") || !parse_whole(name.substr(3), module_.architecture, 10)) {
      lexer_.fail_expecting("a target such as sm_90a");
    }
    lexer_.next();
    while (lexer_.accept(",")) lexer_.name();
  }

  bool debug_directive() {
    const int line = lexer_.line();
    if (lexer_.accept(".loc")) {
      source_ = {small_integer(), small_integer(), small_integer()};
      if (lexer_.peek() == ",") lexer_.skip_line(line);
    } else if (lexer_.accept(".file")) {
      std::string& path = module_.files[small_integer()];
      while (lexer_.peek().starts_with('"')) {
        const std::string part = unquote(lexer_.next());
        path = path.empty() || part.starts_with('/') ? part : path + "/" + part;
      }
      if (lexer_.peek() == ",") lexer_.skip_line(line);
    } else if (lexer_.accept(".pragma")) {
      skip_definition();
    } else {
      return false;
    }
    return true;
  }

  /// Skips to the end of a declaration or of a body in braces.
  void skip_definition() {
    for (int depth = 0;;) {
      if (lexer_.at_end()) lexer_.fail_expecting(depth == 0 ? "';'" : "'}'");
      const std::string_view token = lexer_.next();
      depth += (token == "{") - (token == "}");
      if (depth == 0 && (token == ";" || token == "}")) return;
    }
  }

  Entry entry() {
    Entry entry{.name = lexer_.name()};
    if (lexer_.accept("(") && !lexer_.accept(")")) {
      do {
        entry.parameters.push_back(declarator(specifiers()));
      } while (lexer_.accept(","));
      lexer_.expect(")");
    }
    while (lexer_.at_directive()) {
      if (!debug_directive()) performance_directive(entry);
    }
    body(entry);
    return entry;
  }

  void performance_directive(Entry& entry) {
    const std::string_view directive = lexer_.next();
    int64_t product = 1;
    while (lexer_.at_number() || lexer_.accept(",")) product = std::min<int64_t>(product * small_integer(), INT32_MAX);
    const auto value = static_cast<int>(product);
    if (directive == ".reqntid") entry.required_threads = value;
    if (directive == ".maxntid") entry.max_threads = value;
    if (directive == ".minnctapersm") entry.min_blocks = std::max(value, 1);
    if (directive == ".maxnreg") entry.max_registers = value;
    if (directive == ".reqnctapercluster") entry.required_cluster = value;
  }

  void body(Entry& entry) {
    lexer_.expect("{");
    entry.scopes.emplace_back();
    source_ = {};
    for (int scope = 0; scope >= 0;) {
      if (lexer_.accept(";") || debug_directive()) continue;
      if (lexer_.accept("{")) {
        entry.scopes.push_back({.parent = scope});
        scope = static_cast<int>(entry.scopes.size()) - 1;
      } else if (lexer_.accept("}")) {
        scope = entry.scopes[scope].parent;
      } else if (parse_space(lexer_.peek())) {
        for (const Variable& variable : declaration()) entry.scopes[scope].variables[variable.name] = variable;
      } else {
        statement(entry, scope);
      }
    }
    entry.statements.push_back({.opcode = "ret", .line = lexer_.line(), .spelling = "ret", .source = source_});
  }

  void statement(Entry& entry, int scope) {
    Statement statement{.scope = scope, .line = lexer_.line(), .source = source_};
    const char* start = lexer_.peek().data();
    if (lexer_.accept("@")) statement.guard = operand(0);
    statement.opcode = lexer_.name();
    if (lexer_.accept(":")) {
      if (lexer_.accept(".branchtargets")) {
        entry.scopes[scope].branch_tables[statement.opcode] = operands(";", 0);
      } else {
        entry.scopes[scope].labels[statement.opcode] = static_cast<uint32_t>(entry.statements.size());
      }
      return;
    }
    while (lexer_.peek() != ";") {
      if (!statement.operands.empty()) lexer_.expect(",");
      statement.operands.push_back(operand(0));
    }
    statement.spelling = {start, lexer_.next().data()};
    entry.statements.push_back(std::move(statement));
  }

  std::vector<Operand> operands(std::string_view closer, int depth) {
    if (depth > kMaxOperandDepth) lexer_.fail_expecting("an operand with fewer brackets");
    std::vector<Operand> items;
    while (!lexer_.accept(closer)) {
      if (!items.empty()) lexer_.expect(",");
      items.push_back(operand(depth));
    }
    return items;
  }

  Operand operand(int depth) {
    if (lexer_.accept("[")) return {.kind = Operand::Kind::Address, .items = operands("]", depth + 1)};
    if (lexer_.accept("{")) return {.kind = Operand::Kind::List, .items = operands("}", depth + 1)};
    if (lexer_.accept("(")) return {.kind = Operand::Kind::List, .items = operands(")", depth + 1)};
    Operand result;
    if (lexer_.at_number() || lexer_.peek() == "-") {
      result = number();
    } else {
      result.negated = lexer_.accept("!");
      result.name = lexer_.name();
    }
    while (lexer_.accept("+") || lexer_.peek() == "-") result.value += number().value;
    if (!lexer_.accept("|")) return result;
    return {.kind = Operand::Kind::List, .items = {result, {.name = lexer_.name()}}};
  }

  Operand number() {
    const bool negative = lexer_.accept("-");
    std::optional<Operand> number = lexer_.at_number() ? parse_number(lexer_.peek()) : std::nullopt;
    if (!number) lexer_.fail_expecting("a number");
    lexer_.next();
    if (negative && number->kind == Operand::Kind::Integer) number->value = -number->value;
    if (negative && number->kind == Operand::Kind::Single) number->value ^= uint64_t{1} << 31;
    if (negative && number->kind == Operand::Kind::Double) number->value ^= uint64_t{1} << 63;
    return *number;
  }

  int small_integer() { return static_cast<int>(std::min<uint64_t>(number().value, INT32_MAX)); }

  std::vector<Variable> declaration() {
    const Variable common = specifiers();
    std::vector<Variable> variables;
    do {
      variables.push_back(declarator(common));
    } while (lexer_.accept(","));
    lexer_.expect(";");
    return variables;
  }

  Variable specifiers() {
    const std::optional<Space> space = parse_space(lexer_.peek());
    if (!space) lexer_.fail_expecting("a state space");
    lexer_.next();
    Variable variable{.space = *space};
    // What follows `.ptr` describes the memory that a parameter points at.
    for (bool pointee = false; lexer_.at_directive();) {
      if (lexer_.accept(".align")) {
        const auto alignment = static_cast<uint64_t>(small_integer());
        if (!pointee) variable.alignment = std::max(variable.alignment, alignment);
      } else if (const std::optional<Type> type = parse_type(lexer_.peek().substr(1))) {
        variable.type = *type;
        variable.bytes = type->bytes();
        variable.alignment = std::max(variable.alignment, variable.bytes);
        lexer_.next();
      } else if (lexer_.peek() == ".ptr" || (pointee && parse_space(lexer_.peek()))) {
        pointee = true;
        lexer_.next();
      } else {
        lexer_.fail_expecting("a type that the simulator knows");
      }
    }
    return variable;
  }

  Variable declarator(Variable variable) {
    variable.name = lexer_.name();
    if (lexer_.accept("<")) {
      variable.registers = small_integer();
      lexer_.expect(">");
    }
    while (lexer_.accept("[")) {
      variable.bytes *= lexer_.at_number() ? small_integer() : 0;
      if (variable.bytes > kMaxVariableBytes) lexer_.fail_expecting("a smaller array");
      lexer_.expect("]");
    }
    if (lexer_.accept("=")) initialiser(variable);
    return variable;
  }

  void initialiser(Variable& variable) {
    const bool braced = lexer_.accept("{");
    do {
      const uint64_t value = number().value;
      for (int i = 0; i < variable.type.bytes(); ++i)
        variable.initial.push_back(static_cast<std::byte>(value >> 8 * i));
    } while (braced && lexer_.accept(","));
    if (braced) lexer_.expect("}");
    variable.bytes = std::max<uint64_t>(variable.bytes, variable.initial.size());
  }

  Lexer lexer_;
  Module module_;
  SourcePosition source_;
  uint64_t static_bytes_ = 0;
};

}  // namespace

Module parse_module(std::string_view ptx) { return Parser(ptx).parse(); }

}  // namespace tkw::sim
