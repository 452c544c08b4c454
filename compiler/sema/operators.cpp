#include "compiler/sema/operators.h"

#include <algorithm>
#include <array>

#include "compiler/sema/conversions.h"

namespace tkw::sema {
namespace {

using Nature = Tile::Nature;

Opcode opcode_of(std::string_view op) {
  static const std::map<std::string_view, Opcode> kOpcodes = {
      {"+", Opcode::Add}, {"-", Opcode::Sub},  {"*", Opcode::Mul}, {"/", Opcode::Div},  {"%", Opcode::Mod},
      {"&", Opcode::And}, {"|", Opcode::Or},   {"^", Opcode::Xor}, {"<<", Opcode::Shl}, {">>", Opcode::Shr},
      {"==", Opcode::Eq}, {"!=", Opcode::Ne},  {"<", Opcode::Lt},  {"<=", Opcode::Le},  {">", Opcode::Lt},
      {">=", Opcode::Le}, {"&&", Opcode::And}, {"||", Opcode::Or}};
  return kOpcodes.at(op);
}

/// A type among the arms' own that holds both exactly.
std::optional<Element> narrow_type(Context& context, const Tile& a, const Tile& b) {
  const auto holds = [&](const Tile& arm, const Tile& other) {
    if (!arm.is_typed()) return false;
    const Element element = context.element(arm);
    return other.is_typed() ? holds_all(element, context.element(other)) : holds_literal(context, element, other);
  };
  if (holds(a, b)) return context.element(a);
  if (holds(b, a)) return context.element(b);
  return std::nullopt;
}

Tile shift(Context& context, Opcode code, const Tile& left, const Tile& right) {
  expect_integer(context, left, "what is shifted");
  expect_integer(context, right, "a shift count");
  return compute(context, code, std::array{left, right}, promoted(context.element(left)));
}

/// Whether nothing but the default gives it a float type.
bool adapts_to_f64(const Context& context, const Tile& x) {
  return !x.is_typed() || x.in_f64 || is_integer(context.element(x));
}

/// `code` done in f64, if no operand is a float of its own.
ValueId compute_in_f64(Context& context, Opcode code, std::span<const Tile> operands) {
  if (!std::ranges::all_of(operands, [&](const Tile& x) { return adapts_to_f64(context, x); })) return {};
  std::vector<ValueId> values;
  for (const Tile& operand : operands) values.push_back(convert(context, operand, Element::F64));
  if (code == Opcode::Rsqrt) {
    const ValueId root = apply(context, Opcode::Sqrt, std::move(values));
    return apply(context, Opcode::Div, {context.builder.constant(Element::F64, 1.0), root});
  }
  return apply(context, code, std::move(values));
}

}  // namespace

Tile compute(Context& context, Opcode code, std::span<const Tile> operands, Element element) {
  std::vector<ValueId> values;
  for (const Tile& operand : operands) values.push_back(convert_implicitly(context, operand, element));
  Tile result = typed(context, apply(context, code, std::move(values)));
  const bool is_literal = std::ranges::all_of(operands, [](const Tile& x) { return x.nature == Nature::Literal; });
  const Element type = context.element(result);
  if (is_literal && (type == Element::I64 || type == Element::F64)) result.nature = Nature::Literal;
  if (type == Element::F32) result.in_f64 = compute_in_f64(context, code, operands);
  return result;
}

Tile unary(Context& context, std::string_view op, const Tile& x) {
  if (op == "!") return typed(context, apply(context, Opcode::Not, {as_condition(context, x)}));
  if (op == "~" && context.element(x) == Element::Bool) {
    context.fail(Diag::BadOperands, context.builder.loc, "`~` takes an integer, and this is a `bool`", "write `!`");
  }
  if (op == "~") expect_integer(context, x, "the operand of `~`");
  Tile result = compute(context, op == "-" ? Opcode::Neg : Opcode::Not, {&x, 1}, common_type(context, {&x, 1}, "`-`"));
  result.is_quotient = x.is_quotient;
  return result;
}

Tile binary(Context& context, std::string_view op, const Tile& left, const Tile& right) {
  const Opcode code = opcode_of(op);
  if (code == Opcode::Shl || code == Opcode::Shr) return shift(context, code, left, right);
  const bool is_bitwise = code == Opcode::And || code == Opcode::Or || code == Opcode::Xor;
  const bool on_booleans = context.element(left) == Element::Bool && context.element(right) == Element::Bool;
  if (op == "&&" || op == "||" || (on_booleans && is_bitwise && code != Opcode::Xor)) {
    const ValueId first = as_condition(context, left);
    return typed(context, combine(context, code, first, as_condition(context, right)));
  }
  if (on_booleans && (is_bitwise || code == Opcode::Eq || code == Opcode::Ne)) {
    return typed(context, apply(context, code, {left.value, right.value}));
  }

  const std::string what = fmt::format("`{}`", op);
  const auto operands = op.starts_with(">") ? std::array{right, left} : std::array{left, right};
  const Element element = common_type(context, operands, what);
  for (const Tile& operand : operands) {
    if (is_bitwise) expect_integer(context, operand, "an operand of " + what);
  }
  Tile result = compute(context, code, operands, element);
  result.is_quotient = code == Opcode::Div && is_integer(element);
  return result;
}

Tile choose(Context& context, ValueId condition, const Tile& if_true, const Tile& if_false) {
  const bool is_literal = !if_true.is_typed() && !if_false.is_typed();
  std::optional<Element> element = narrow_type(context, if_true, if_false);
  if (!element) element = common_type(context, std::array{if_true, if_false}, "`?:` with a number as one arm");
  if (is_literal && is_float(*element)) element = Element::F64;
  Tile result = typed(context, apply(context, Opcode::Select,
                                     {condition, convert_implicitly(context, if_true, *element),
                                      convert_implicitly(context, if_false, *element)}));
  if (is_literal) result.nature = Nature::Choice;
  if (*element == Element::F32 && adapts_to_f64(context, if_true) && adapts_to_f64(context, if_false)) {
    result.in_f64 =
        apply(context, Opcode::Select,
              {condition, convert(context, if_true, Element::F64), convert(context, if_false, Element::F64)});
  }
  return result;
}

std::optional<bool> truth_of(const Context& context, ValueId condition) {
  const std::optional<Number> number = ir::constant_of(context.kernel, condition);
  return number ? std::optional(std::get<int64_t>(*number) != 0) : std::nullopt;
}

ValueId combine(Context& context, Opcode code, ValueId a, ValueId b) {
  if (!truth_of(context, a)) std::swap(a, b);
  const std::optional<bool> known = truth_of(context, a);
  if (!known) return context.builder.apply(code, {b, a});
  const bool decides = *known == (code == Opcode::Or);
  return context.builder.broadcast(decides ? a : b, context.dims(a) | context.dims(b));
}

}  // namespace tkw::sema
