#include "runtime/module/formula.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tkw {
namespace {

using Kind = Formula::Kind;

int64_t wrap(uint64_t bits) { return static_cast<int64_t>(bits); }
int64_t negate(int64_t a) { return wrap(0 - static_cast<uint64_t>(a)); }
int64_t truth(bool holds) { return holds ? 1 : 0; }

int64_t to_integer(const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return *integer;
  const double real = std::get<double>(number);
  if (std::isnan(real)) return 0;
  if (real >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::max(real, -0x1p63));
}

int64_t divide(Kind kind, int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return kind == Kind::Mod ? 0 : negate(a);
  const int64_t remainder = a % b;
  const bool below_zero = remainder != 0 && (remainder < 0) != (b < 0);
  if (kind == Kind::Mod) return below_zero ? remainder + b : remainder;
  if (kind == Kind::Div) return (a / b) - truth(below_zero);
  return (a / b) + truth(remainder != 0 && !below_zero);
}

template <typename T>
int64_t compare(Kind kind, T a, T b) {
  switch (kind) {
    case Kind::Eq: return truth(a == b);
    case Kind::Ne: return truth(a != b);
    case Kind::Lt: return truth(a < b);
    case Kind::Le: return truth(a <= b);
    case Kind::Gt: return truth(a > b);
    case Kind::Ge: return truth(a >= b);
    case Kind::And: return truth(a != 0 && b != 0);
    default: return truth(a != 0 || b != 0);
  }
}

int64_t apply_to_integers(Kind kind, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (kind) {
    case Kind::Add: return wrap(x + y);
    case Kind::Sub: return wrap(x - y);
    case Kind::Mul: return wrap(x * y);
    case Kind::Div:
    case Kind::Mod:
    case Kind::CeilDiv: return divide(kind, a, b);
    case Kind::Min: return std::min(a, b);
    case Kind::Max: return std::max(a, b);
    case Kind::Shl: return wrap(x << (y & 63));
    case Kind::Shr: return a >> (y & 63);
    case Kind::BitAnd: return a & b;
    case Kind::BitOr: return a | b;
    case Kind::BitXor: return a ^ b;
    default: return compare(kind, a, b);
  }
}

Number apply_to_reals(Kind kind, double a, double b) {
  switch (kind) {
    case Kind::Add: return a + b;
    case Kind::Sub: return a - b;
    case Kind::Mul: return a * b;
    case Kind::Div: return a / b;
    case Kind::Mod: {
      const double remainder = std::fmod(a, b);
      return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
    }
    case Kind::CeilDiv: return std::ceil(a / b);
    case Kind::Min: return std::isnan(b) ? b : std::min(a, b);
    case Kind::Max: return std::isnan(b) ? b : std::max(a, b);
    case Kind::Pow: return std::pow(a, b);
    default: return kind >= Kind::Eq ? compare(kind, a, b) : apply_to_integers(kind, to_integer(a), to_integer(b));
  }
}

Number apply_unary(Kind kind, const Number& a) {
  const auto* integer = std::get_if<int64_t>(&a);
  switch (kind) {
    case Kind::Neg: return integer ? Number(negate(*integer)) : Number(-to_real(a));
    case Kind::Not: return truth(!is_true(a));
    case Kind::BitNot: return ~to_integer(a);
    case Kind::Abs: return integer ? Number(std::max(*integer, negate(*integer))) : Number(std::abs(to_real(a)));
    case Kind::Sqrt: return std::sqrt(to_real(a));
    case Kind::Exp: return std::exp(to_real(a));
    case Kind::Log: return std::log(to_real(a));
    case Kind::ToReal: return to_real(a);
    default: return to_integer(a);
  }
}

/// How an operation is written. One that binds as tightly as `kCall` is a function.
struct Spelling {
  std::string_view text;
  int precedence;
};
constexpr int kPrefix = 11;
constexpr int kCall = 12;

Spelling spelling_of(Kind kind) {
  switch (kind) {
    case Kind::Select: return {"?", 0};
    case Kind::Or: return {"||", 1};
    case Kind::And: return {"&&", 2};
    case Kind::BitOr: return {"|", 3};
    case Kind::BitXor: return {"^", 4};
    case Kind::BitAnd: return {"&", 5};
    case Kind::Eq: return {"==", 6};
    case Kind::Ne: return {"!=", 6};
    case Kind::Lt: return {"<", 7};
    case Kind::Le: return {"<=", 7};
    case Kind::Gt: return {">", 7};
    case Kind::Ge: return {">=", 7};
    case Kind::Shl: return {"<<", 8};
    case Kind::Shr: return {">>", 8};
    case Kind::Add: return {"+", 9};
    case Kind::Sub: return {"-", 9};
    case Kind::Mul: return {"*", 10};
    case Kind::Div: return {"/", 10};
    case Kind::Mod: return {"%", 10};
    case Kind::Neg: return {"-", kPrefix};
    case Kind::Not: return {"!", kPrefix};
    case Kind::BitNot: return {"~", kPrefix};
    case Kind::Abs: return {"abs", kCall};
    case Kind::Sqrt: return {"sqrt", kCall};
    case Kind::Exp: return {"exp", kCall};
    case Kind::Log: return {"log", kCall};
    case Kind::Pow: return {"pow", kCall};
    case Kind::ToReal: return {"f64", kCall};
    case Kind::ToInteger: return {"i64", kCall};
    case Kind::CeilDiv: return {"ceil_div", kCall};
    case Kind::Min: return {"min", kCall};
    case Kind::Max: return {"max", kCall};
    default: return {"", kCall};
  }
}

}  // namespace

double to_real(const Number& number) {
  const auto* integer = std::get_if<int64_t>(&number);
  return integer ? static_cast<double>(*integer) : std::get<double>(number);
}

bool is_true(const Number& number) { return to_real(number) != 0; }

std::string to_string(const Number& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return std::to_string(*integer);
  const std::string text = fmt::format("{}", std::get<double>(number));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

Formula Formula::apply(Kind kind, std::vector<Formula> operands) {
  Formula formula{.kind = kind, .operands = std::move(operands)};
  const auto is_constant = [](const Formula& operand) { return operand.kind == Kind::Constant; };
  return std::ranges::all_of(formula.operands, is_constant) ? constant(evaluate(formula, nullptr)) : formula;
}

std::optional<int64_t> Formula::as_integer() const {
  if (kind != Kind::Constant || !std::holds_alternative<int64_t>(value)) return std::nullopt;
  return std::get<int64_t>(value);
}

Number evaluate(const Formula& formula, const std::function<Number(const Formula&)>& leaf) {
  if (formula.kind == Kind::Constant) return formula.value;
  if (formula.is_leaf()) return leaf(formula);
  const Number a = evaluate(formula.operands[0], leaf);
  if (formula.operands.size() == 1) return apply_unary(formula.kind, a);
  const Number b = evaluate(formula.operands[1], leaf);
  if (formula.kind == Kind::Select) {
    const Number c = evaluate(formula.operands[2], leaf);
    const Number& chosen = is_true(a) ? b : c;
    return b.index() == c.index() ? chosen : Number(to_real(chosen));
  }
  const auto* x = std::get_if<int64_t>(&a);
  const auto* y = std::get_if<int64_t>(&b);
  const bool integers = x && y && formula.kind != Kind::Pow;
  return integers ? apply_to_integers(formula.kind, *x, *y) : apply_to_reals(formula.kind, to_real(a), to_real(b));
}

Formula substitute(const Formula& formula, const std::function<std::optional<Formula>(const Formula&)>& leaf) {
  if (formula.kind == Kind::Constant) return formula;
  if (formula.is_leaf()) return leaf(formula).value_or(formula);
  std::vector<Formula> operands;
  operands.reserve(formula.operands.size());
  for (const Formula& operand : formula.operands) operands.push_back(substitute(operand, leaf));
  return Formula::apply(formula.kind, std::move(operands));
}

std::string to_string(const Formula& formula, const std::function<std::string(const Formula&)>& leaf) {
  if (formula.kind == Kind::Constant) return to_string(formula.value);
  if (formula.is_leaf()) return leaf(formula);
  const auto operand = [&](size_t position, int least_precedence) {
    const Formula& inner = formula.operands[position];
    const std::string text = to_string(inner, leaf);
    return spelling_of(inner.kind).precedence < least_precedence ? "(" + text + ")" : text;
  };
  const auto [text, precedence] = spelling_of(formula.kind);
  if (formula.kind == Kind::Select) return fmt::format("{} ? {} : {}", operand(0, 1), operand(1, 1), operand(2, 0));
  if (precedence == kPrefix) return fmt::format("{}{}", text, operand(0, kCall));
  if (precedence < kPrefix) return fmt::format("{} {} {}", operand(0, precedence), text, operand(1, precedence + 1));
  if (formula.operands.size() == 1) return fmt::format("{}({})", text, operand(0, 0));
  return fmt::format("{}({}, {})", text, operand(0, 0), operand(1, 0));
}

}  // namespace tkw
