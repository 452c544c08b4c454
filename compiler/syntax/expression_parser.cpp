#include "compiler/syntax/expression_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/limits.h"
#include "compiler/syntax/habits.h"

namespace tkw::syntax {
namespace {

using Kind = Expr::Kind;

/// Of the binary operator at the cursor, tighter being higher; 0 if there is none.
int precedence(const Cursor& cursor) {
  static const std::map<std::string_view, int> kLevels = {
      {"||", 1}, {"&&", 2}, {"|", 3},  {"^", 4},  {"&", 5}, {"==", 6}, {"!=", 6}, {"<", 7},  {"<=", 7},
      {">", 7},  {">=", 7}, {"<<", 8}, {">>", 8}, {"+", 9}, {"-", 9},  {"*", 10}, {"/", 10}, {"%", 10}};
  const auto found = kLevels.find(cursor.peek().text);
  return cursor.at(Token::Kind::Punctuation) && found != kLevels.end() ? found->second : 0;
}

Expr node(Kind kind, const Token& token) { return {.kind = kind, .loc = token.loc, .text = token.text}; }

void attach(Cursor& cursor, Expr& parent, Expr operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > limits::kExpressionDepth) {
    cursor.fail(Diag::LimitExceeded, parent.loc,
                fmt::format("this expression is more than {} operators deep", limits::kExpressionDepth),
                "name its parts with `let`");
  }
  parent.operands.push_back(std::move(operand));
}

/// Answers what Python's users write after an operand.
void refuse_foreign_operator(Cursor& cursor) {
  const auto refuse = [&](std::string_view what, std::string remedy) {
    cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, fmt::format("TKW has no {}", what), std::move(remedy));
  };
  if (cursor.at("@")) refuse("`@` operator", "write `dot(a, b, K)`, naming the dimension to sum over");
  if (cursor.at("**")) refuse("`**` operator", "write `pow(x, y)`, or `x * x`");
  if (cursor.at("and") || cursor.at("or")) refuse("`and` or `or`", "write `&&` or `||`");
  if (cursor.at("as")) refuse("`as`", std::string(answer_habit("cast")));
  if (cursor.at("+") && cursor.at("+", 1)) refuse("`++` operator", "write `i += 1;`");
  if (!cursor.at(".")) return;
  const std::string& member = cursor.peek(1).text;
  const bool transposes = member == "T" || member == "t" || member == "transpose" || member == "permute";
  const std::string answer(answer_habit(transposes ? "transpose" : member));
  if (transposes) refuse("transpose", answer);
  if (member == "load" || member == "store") refuse("pointers", answer);
  refuse("methods or modules",
         answer.empty() ? "call a function by its plain name, as in `exp(x)` or `sum(x, N)`" : answer);
}

Expr parse_parenthesised(Cursor& cursor) {
  Expr tuple = node(Kind::Tuple, cursor.next());
  if (cursor.at(")")) cursor.fail_expected("an expression");
  cursor.list(")", [&] { attach(cursor, tuple, parse_expression(cursor)); });
  if (tuple.operands[0].kind == Kind::Type && cursor.at(Token::Kind::Identifier)) {
    cursor.fail(Diag::ForeignSyntax, tuple.loc, "TKW has no casts", std::string(answer_habit("cast")));
  }
  return tuple.operands.size() == 1 ? std::move(tuple.operands[0]) : std::move(tuple);
}

Expr literal(Kind kind, const Token& token, Number number) {
  return {.kind = kind, .loc = token.loc, .text = token.text, .number = number};
}

Expr parse_primary(Cursor& cursor) {
  using Real = std::numeric_limits<double>;
  const Token& token = cursor.peek();
  if (cursor.at("(")) return parse_parenthesised(cursor);
  if (cursor.accept("@")) return {.kind = Kind::Position, .loc = token.loc, .text = cursor.name("a dimension").text};
  if (cursor.accept("true") || cursor.accept("false")) {
    return literal(Kind::Boolean, token, int64_t{token.text == "true" ? 1 : 0});
  }
  if (cursor.accept("inf")) return literal(Kind::Number, token, Real::infinity());
  if (cursor.accept("nan")) return literal(Kind::Number, token, Real::quiet_NaN());
  if (cursor.at("not") && cursor.at(Token::Kind::Identifier, 1)) {
    cursor.fail(Diag::ForeignSyntax, token.loc, "TKW has no `not`", "write `!`");
  }
  switch (token.kind) {
    case Token::Kind::Number: return literal(Kind::Number, cursor.next(), token.number);
    case Token::Kind::String: return node(Kind::String, cursor.next());
    case Token::Kind::Identifier: return node(Kind::Name, cursor.next());
    case Token::Kind::Type: return node(Kind::Type, cursor.next());
    default: cursor.fail_expected("an expression", cursor.at("atomic") ? "name its result: `let old = atomic …;`" : "");
  }
}

std::string_view reduction_for(std::string_view callee) {
  return callee == "max" ? "amax" : callee == "min" ? "amin" : callee == "mean" ? "sum" : callee;
}

Expr parse_call(Cursor& cursor, Expr callee) {
  Expr call{.kind = Kind::Call, .loc = callee.loc};
  attach(cursor, call, std::move(callee));
  cursor.list(")", [&] {
    if (cursor.at(Token::Kind::Identifier) && cursor.at("=", 1)) {
      const bool is_axis = cursor.at("axis") || cursor.at("dim") || cursor.at("keepdims");
      cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "TKW has no keyword arguments",
                  is_axis ? fmt::format("name the dimension, as in `{}(x, N)`", reduction_for(call.operands[0].text))
                          : "pass arguments by position");
    }
    attach(cursor, call, parse_expression(cursor));
  });
  return call;
}

Expr parse_subscript(Cursor& cursor, Expr base) {
  Expr subscript{.kind = Kind::Subscript, .loc = base.loc};
  attach(cursor, subscript, std::move(base));
  if (cursor.at("]")) cursor.fail_expected("a subscript, as in `M: i`");
  cursor.list("]", [&] {
    if (cursor.at(":") || cursor.at("None")) {
      cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "TKW has no slices or new axes",
                  "operands broadcast by the names of their dimensions, so use the tile as it is");
    }
    if (!cursor.at(Token::Kind::Identifier) || !cursor.at(":", 1)) {
      cursor.fail(Diag::ForeignSyntax, cursor.peek().loc, "a subscript names the dimension that it replaces",
                  "write `x[M: i, N: j]`, or just `x` for the current tile");
    }
    subscript.dims.push_back(cursor.name("a dimension"));
    cursor.next();
    attach(cursor, subscript, parse_expression(cursor));
  });
  if (cursor.accept("else")) {
    const auto level = cursor.nest();
    attach(cursor, subscript, parse_unary(cursor));
  }
  return subscript;
}

Expr parse_postfix(Cursor& cursor) {
  Expr expr = parse_primary(cursor);
  if ((expr.kind == Kind::Name || expr.kind == Kind::Type) && cursor.accept("(")) {
    expr = parse_call(cursor, std::move(expr));
  }
  while (cursor.accept("[")) expr = parse_subscript(cursor, std::move(expr));
  refuse_foreign_operator(cursor);
  return expr;
}

Expr parse_binary(Cursor& cursor, int loosest) {
  Expr left = parse_unary(cursor);
  for (int level = precedence(cursor); level >= loosest; level = precedence(cursor)) {
    Expr binary = node(Kind::Binary, cursor.next());
    attach(cursor, binary, std::move(left));
    attach(cursor, binary, parse_binary(cursor, level + 1));
    left = std::move(binary);
  }
  return left;
}

Expr parse_atomic(Cursor& cursor) {
  Expr atomic = node(Kind::Atomic, cursor.next());
  attach(cursor, atomic, parse_postfix(cursor));
  const bool names_update = cursor.at("max") || cursor.at("min") || cursor.at("&") || cursor.at("|") || cursor.at("^");
  if (cursor.accept("+=")) {
    atomic.text = "+";
  } else {
    atomic.text = names_update && cursor.at("=", 1) ? cursor.next().text : "";
    if (!cursor.accept("=")) cursor.fail_expected("`+=`, `max=`, `min=`, `&=`, `|=`, `^=` or `=`");
  }
  attach(cursor, atomic, parse_expression(cursor));
  if (atomic.text.empty() && cursor.at("expecting")) {
    atomic.text = cursor.next().text;
    attach(cursor, atomic, parse_expression(cursor));
  }
  if (cursor.accept("if")) attach(cursor, atomic, parse_expression(cursor));
  return atomic;
}

}  // namespace

Expr parse_unary(Cursor& cursor) {
  if (!cursor.at("-") && !cursor.at("!") && !cursor.at("~")) return parse_postfix(cursor);
  const auto level = cursor.nest();
  Expr unary = node(Kind::Unary, cursor.next());
  attach(cursor, unary, parse_unary(cursor));
  return unary;
}

Expr parse_expression(Cursor& cursor) {
  const auto level = cursor.nest();
  Expr condition = parse_binary(cursor, 1);
  if (!cursor.at("?")) return condition;
  Expr conditional = node(Kind::Conditional, cursor.next());
  attach(cursor, conditional, std::move(condition));
  attach(cursor, conditional, parse_expression(cursor));
  cursor.expect(":");
  attach(cursor, conditional, parse_expression(cursor));
  return conditional;
}

Expr parse_sum(Cursor& cursor) {
  constexpr int kLevelOfSums = 9;
  return parse_binary(cursor, kLevelOfSums);
}

Expr parse_value(Cursor& cursor) { return cursor.at("atomic") ? parse_atomic(cursor) : parse_expression(cursor); }

TypeExpr parse_type(Cursor& cursor) {
  if (!cursor.at(Token::Kind::Type) && !cursor.at(Token::Kind::Identifier)) cursor.fail_expected("a type");
  const Token& element = cursor.next();
  TypeExpr type{node(element.kind == Token::Kind::Type ? Kind::Type : Kind::Name, element)};
  if (!cursor.accept("[")) return type;
  type.dims.emplace();
  cursor.list("]", [&] {
    if (cursor.at(Token::Kind::Number)) {
      cursor.fail_expected("a dimension", fmt::format("name it, and add `dim D = {};`", cursor.peek().text));
    }
    type.dims->push_back(cursor.name("a dimension"));
  });
  return type;
}

}  // namespace tkw::syntax
