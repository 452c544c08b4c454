#include "compiler/syntax/statement_parser.h"

#include <fmt/format.h>

#include <array>

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/spelling.h"
#include "compiler/syntax/expression_parser.h"

namespace tkw::syntax {
namespace {

Binding parse_binding(Cursor& cursor) {
  Binding binding{.is_variable = cursor.next().text == "var"};
  if (cursor.accept("(")) {
    if (cursor.at(")")) cursor.fail_expected("a name");
    cursor.list(")", [&] { binding.names.push_back(cursor.name("a name")); });
  } else {
    binding.names.push_back(cursor.name("a name"));
    if (cursor.accept(":")) binding.type = parse_type(cursor);
  }
  if (cursor.at(",")) cursor.fail_expected("`=`", "unpack a tuple with `let (a, b) = …;`");
  if (binding.names[0].text == "mut" && !cursor.at("=")) cursor.fail_expected("`=`", "write `var` for `let mut`");
  cursor.expect("=");
  binding.value = parse_value(cursor);
  if (cursor.at("if") && cursor.peek().loc.line == binding.value.loc.line) {
    cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "only a write can have an `if`", "write `c ? a : b`");
  }
  cursor.expect(";");
  return binding;
}

Counted parse_counted(Cursor& cursor) {
  constexpr const char* kUsage =
      "write `range(end)`, `range(start, end)` or `range(start, end, step)`; none reaches `end`";
  Counted loop{cursor.name("a name")};
  cursor.expect("in");
  if (!cursor.accept("range")) cursor.fail_expected("`range`", kUsage);
  cursor.expect("(");
  if (cursor.at(")")) cursor.fail_expected("a bound", kUsage);
  cursor.list(")", [&] {
    if (loop.bounds.size() == 3) cursor.fail_expected("`)`", kUsage);
    loop.bounds.push_back(parse_expression(cursor));
  });
  loop.body = parse_block(cursor);
  return loop;
}

For parse_for(Cursor& cursor) {
  For loop;
  if (cursor.at("(")) {
    cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "a `for` steps through a dimension or a range",
                "add `tile K by 64;` and write `for K { … }`, or write `for i in range(n) { … }`");
  }
  do {
    loop.dims.push_back(cursor.name("a dimension"));
  } while (cursor.accept(",") && !cursor.at("{"));
  loop.reversed = cursor.accept("reversed");
  if (cursor.accept("where")) loop.where = parse_expression(cursor);
  loop.body = parse_block(cursor);
  return loop;
}

If parse_if(Cursor& cursor) {
  If branch{.condition = parse_expression(cursor)};
  branch.then = parse_block(cursor);
  if (!cursor.accept("else")) return branch;
  if (cursor.at("if")) {
    const auto level = cursor.nest();
    branch.otherwise.push_back(parse_statement(cursor));
  } else {
    branch.otherwise = parse_block(cursor);
  }
  return branch;
}

Return parse_return(Cursor& cursor) {
  Return result;
  if (!cursor.at(";")) result.value = parse_value(cursor);
  if (cursor.at(",")) cursor.fail_expected("`;`", "put a tuple in parentheses: `return (a, b);`");
  cursor.expect(";");
  return result;
}

Temp parse_temp(Cursor& cursor) {
  Temp temp{cursor.name("a name")};
  if (!cursor.accept(":")) cursor.fail_expected("`:`", "a temp has a type, as in `temp h: bf16[M, N];`");
  temp.type = parse_type(cursor);
  if (cursor.accept("=")) temp.start = parse_expression(cursor);
  cursor.expect(";");
  return temp;
}

std::vector<Invocation::Argument> parse_arguments(Cursor& cursor, std::string_view close, Expr (*parse)(Cursor&)) {
  std::vector<Invocation::Argument> arguments;
  cursor.list(close, [&] {
    Invocation::Argument& argument = arguments.emplace_back();
    if (cursor.at(Token::Kind::Identifier) && cursor.at("=", 1)) {
      argument.name = cursor.name("a name");
      cursor.next();
    }
    argument.value = parse(cursor);
  });
  return arguments;
}

/// A call such as `join(y, H, D)` may also be the target of an assignment.
bool at_invocation(const Cursor& cursor) {
  if (!cursor.in_program || !cursor.at(Token::Kind::Identifier) || !(cursor.at("(", 1) || cursor.at("<", 1)))
    return false;
  size_t ahead = 2;
  for (int open = 1; cursor.at("(", 1) && open > 0 && !cursor.at(";", ahead) && !cursor.at(Token::Kind::End, ahead);
       ++ahead)
    open += (cursor.at("(", ahead) ? 1 : 0) - (cursor.at(")", ahead) ? 1 : 0);
  return !cursor.at("=", ahead) && !cursor.at("[", ahead);
}

Invocation parse_invocation(Cursor& cursor) {
  Invocation call{cursor.name("a kernel")};
  if (cursor.accept("<")) call.settings = parse_arguments(cursor, ">", parse_sum);
  cursor.expect("(");
  call.arguments = parse_arguments(cursor, ")", parse_expression);
  cursor.expect(";");
  return call;
}

/// Answers a word that opens a statement in another language.
void refuse_foreign_statement(Cursor& cursor, const Expr& opener) {
  const auto refuse = [&](std::string remedy) {
    cursor.fail(Diag::ForeignSyntax, opener.loc, fmt::format("TKW has no `{}`", opener.text), std::move(remedy));
  };
  if (opener.text == "elif") refuse("write `else if`");

  if (opener.text == "continue") refuse("put the rest of the step under an `if`");
}

bool at_assignment(const Cursor& cursor) {
  return cursor.at("=") || cursor.at("+=") || cursor.at("-=") || cursor.at("*=");
}

Assignment parse_assignment(Cursor& cursor, Expr target) {
  if (!at_assignment(cursor)) {
    if (target.kind == Expr::Kind::Name) refuse_foreign_statement(cursor, target);
    constexpr std::array<std::string_view, 12> kOpeners = {"let", "var",  "for",     "while",  "atomic", "workgroup",
                                                           "dim", "tile", "require", "assume", "tune",   "schedule"};
    std::string remedy = target.kind == Expr::Kind::Name ? suggest(target.text, kOpeners) : "";
    if (target.kind == Expr::Kind::Type ||
        (remedy.empty() && cursor.at(Token::Kind::Identifier) && cursor.at("=", 1))) {
      remedy = "declare a value with `let` or `var`";
    }
    if (cursor.at("/=")) remedy = "write `x = x / y;`";
    cursor.fail_expected("`=`, `+=`, `-=` or `*=`", remedy);
  }
  Assignment assignment{.target = std::move(target), .combiner = cursor.next().text};
  assignment.combiner.pop_back();
  assignment.value = parse_value(cursor);
  if (cursor.accept("if")) assignment.condition = parse_expression(cursor);
  if (cursor.at("else")) {
    cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "the `if` of a write has no `else`", "write `c ? a : b`");
  }
  cursor.expect(";");
  return assignment;
}

}  // namespace

bool at_constraint(const Cursor& cursor) {
  if (cursor.at("require") || cursor.at("assume")) {
    return !cursor.at("=", 1) && !cursor.at("+=", 1) && !cursor.at("-=", 1) && !cursor.at("*=", 1) &&
           !cursor.at("[", 1);
  }
  const bool opens = cursor.at("workgroup") || cursor.at("tile") || cursor.at("wave") || cursor.at("tune") ||
                     cursor.at("dim") || cursor.at("invariant");
  return opens && !cursor.at(Token::Kind::Punctuation, 1);
}

bool at_schedule(const Cursor& cursor) {
  return cursor.at("schedule") && (cursor.at("{", 1) || cursor.at(Token::Kind::Identifier, 1));
}

Constant parse_constant(Cursor& cursor) {
  Constant constant{cursor.name("a name")};
  cursor.expect("=");
  constant.value = parse_expression(cursor);
  cursor.expect(";");
  return constant;
}

Statement parse_statement(Cursor& cursor) {
  const SourceLoc loc = cursor.peek().loc;
  if (at_constraint(cursor)) {
    cursor.fail(Diag::MisplacedConstruct, loc, fmt::format("`{}` is a constraint", cursor.peek().text),
                "constraints come first in a kernel, before its statements");
  }
  if (at_schedule(cursor)) {
    cursor.fail(Diag::MisplacedConstruct, loc, "a `schedule` is the last block of a kernel");
  }
  if (cursor.at("let") || cursor.at("var")) return {loc, parse_binding(cursor)};
  if (cursor.accept("const")) return {loc, parse_constant(cursor)};
  if (cursor.accept("for"))
    return cursor.at("in", 1) ? Statement{loc, parse_counted(cursor)} : Statement{loc, parse_for(cursor)};
  if (cursor.at("break") && (cursor.at(";", 1) || cursor.at("}", 1))) {
    cursor.next();
    cursor.expect(";");
    return {loc, Break{}};
  }
  if (cursor.accept("if")) return {loc, parse_if(cursor)};
  if (cursor.accept("return")) return {loc, parse_return(cursor)};
  if (cursor.accept("while")) return {loc, While{parse_expression(cursor), parse_block(cursor)}};
  if (cursor.at("temp") && cursor.at(Token::Kind::Identifier, 1) && cursor.accept("temp"))
    return {loc, parse_temp(cursor)};
  if (at_invocation(cursor)) return {loc, parse_invocation(cursor)};

  Expr expr = parse_value(cursor);
  // A call such as `split(y, N, G, I)` may be the target.
  const bool is_effect = expr.kind == Expr::Kind::Call && !cursor.in_program && !at_assignment(cursor);
  if (expr.kind != Expr::Kind::Atomic && !is_effect) {
    return {loc, parse_assignment(cursor, std::move(expr))};
  }
  cursor.expect(";");
  return {loc, Effect{std::move(expr)}};
}

Block parse_block(Cursor& cursor) {
  const auto level = cursor.nest();
  Block block;
  cursor.expect("{");
  parse_entries(cursor, [&] { block.push_back(parse_statement(cursor)); });
  return block;
}

}  // namespace tkw::syntax
