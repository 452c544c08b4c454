#include "compiler/sema/conversions.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/fold.h"
#include "compiler/sema/formulas.h"

namespace tkw::sema {
namespace {

/// The significant bits of a number.
int precision(Element element) {
  switch (element) {
    case Element::E8M0: return 1;
    case Element::E2M1: return 2;
    case Element::E5M2: return 3;
    case Element::E4M3: return 4;
    case Element::BF16: return 8;
    case Element::F16: return 11;
    case Element::TF32:
    case Element::F32: return 24;
    case Element::F64: return 53;
    default: return bits_of(element) - (is_unsigned(element) ? 0 : 1);
  }
}

/// Of two promoted types.
Element wider(Element a, Element b) {
  if (is_float(a) || is_float(b)) return a == Element::F64 || b == Element::F64 ? Element::F64 : Element::F32;
  if (a == Element::U64 || b == Element::U64) return Element::U64;
  return a == b ? a : Element::I64;
}

Number converted(const Number& number, Element from, Element to) {
  return ir::fold(Opcode::Convert, to, from, {&number, 1}).value_or(number);
}

/// Converts the arms of a choice between literals, so that no thread computes in i64 or f64 for it.
ValueId convert_arms(Context& context, ValueId value, Element element) {
  const ir::Op& op = context.kernel.def(value);
  if (op.code != Opcode::Select || context.kernel.type(value).element == element)
    return convert(context, value, element);
  const auto level = context.descend(op.loc);
  return apply(
      context, Opcode::Select,
      {op.operands[0], convert_arms(context, op.operands[1], element), convert_arms(context, op.operands[2], element)});
}

}  // namespace

ValueId apply(Context& context, Opcode code, std::vector<ValueId> operands) {
  ir::Kernel& kernel = context.kernel;
  std::vector<Number> numbers;
  for (const ValueId operand : operands) {
    if (kernel.def(operand).code == Opcode::Constant) numbers.push_back(kernel.def(operand).attributes.number);
  }
  const Element operand = kernel.type(operands.back()).element;
  const bool is_constant = numbers.size() == operands.size();
  const ValueId value = context.builder.apply(code, std::move(operands));
  const Element result = kernel.type(value).element;
  const std::optional<Number> folded = is_constant ? ir::fold(code, result, operand, numbers) : std::nullopt;
  if (folded) {
    ir::Op& op = kernel[kernel[value].def];
    const bool wraps = is_integer(result) && is_integer(operand) && bits_of(result) < 64 &&
                       folded != ir::fold(code, Element::I64, Element::I64, numbers);
    const auto has_wrapped = [&](ValueId x) { return context.unfolded.contains(x); };
    if (!is_float(result) && (wraps || std::ranges::any_of(op.operands, has_wrapped))) context.unfolded[value] = op;
    op.code = Opcode::Constant;
    op.operands.clear();
    op.attributes.number = *folded;
  }
  return value;
}

Element promoted(Element element) {
  if (element == Element::Bool) return element;
  if (is_float(element)) return element == Element::F64 ? element : Element::F32;
  return bits_of(element) < 32 ? Element::I32 : element;
}

bool holds_all(Element wide, Element narrow) {
  if (wide == narrow) return true;
  if (wide == Element::Bool || narrow == Element::Bool || wide == Element::TF32) return false;
  if (narrow == Element::E8M0) return wide >= Element::BF16;
  if (is_float(narrow)) return is_float(wide) && (bits_of(wide) > bits_of(narrow) || promoted(narrow) == wide);
  return precision(wide) >= precision(narrow) && (is_unsigned(narrow) || !is_unsigned(wide));
}

bool holds_literal(Context& context, Element element, const Tile& literal) {
  const Element own = context.element(literal);
  if (element == Element::Bool || (is_float(own) && !is_float(element))) return false;
  return own == element || for_all_values(context, literal.value, [&](const Number& number) {
           if (std::holds_alternative<double>(number) != is_float(own)) return false;
           if (is_float(own) && std::isnan(std::get<double>(number))) return true;
           if (element == Element::E8M0 && to_real(number) == 0) return false;
           return converted(converted(number, own, element), element, own) == number;
         });
}

Element settled_type(const Context& context, const Tile& tile) {
  const Element element = context.element(tile);
  return !tile.is_typed() && is_float(element) ? Element::F32 : element;
}

ValueId settle(Context& context, const Tile& tile) { return convert(context, tile, settled_type(context, tile)); }

Element common_type(Context& context, std::span<const Tile> tiles, std::string_view what) {
  std::optional<Element> type;
  bool is_real = false;
  for (const Tile& tile : tiles) {
    const Element element = context.element(tile);
    if (element == Element::Bool) {
      context.fail(Diag::BadOperands, tile.loc, fmt::format("{} takes numbers, and this is a `bool`", what),
                   "convert it, as in `i32(c)` or `f32(c)`, or choose with `c ? a : b`");
    }
    is_real |= is_float(element);
    if (tile.is_typed()) type = wider(type.value_or(promoted(element)), promoted(element));
  }
  if (!type) {
    const bool is_constant =
        std::ranges::all_of(tiles, [](const Tile& t) { return t.nature == Tile::Nature::Literal; });
    return !is_real ? Element::I64 : is_constant ? Element::F64 : Element::F32;
  }
  if (is_real) return wider(*type, Element::F32);
  const auto fits = [&](const Tile& tile) { return tile.is_typed() || holds_literal(context, *type, tile); };
  return std::ranges::all_of(tiles, fits) ? *type : Element::I64;
}

ValueId convert(Context& context, ValueId value, Element element) {
  const ir::Kernel& kernel = context.kernel;
  const Element own = kernel.type(value).element;
  if (own == element) return value;
  const ir::Op& op = kernel.def(value);
  if (op.code == Opcode::Constant) {
    const ValueId result = context.builder.constant(element, converted(op.attributes.number, own, element));
    if (context.unfolded.contains(value) && is_integer(element)) {
      context.unfolded[result] = {.code = Opcode::Convert, .operands = {value}, .results = {result}, .loc = op.loc};
    }
    return result;
  }
  if (op.code == Opcode::Convert) {
    // A widening changed no value, so the conversion may start before it. Only e5m2's infinities do not come back.
    const Element source = kernel.type(op.operands[0]).element;
    const bool is_widening = is_float(source) == is_float(own) && holds_all(own, source);
    if (is_widening && element != Element::E5M2) return context.builder.convert(op.operands[0], element);
  }
  return context.builder.convert(value, element);
}

ValueId convert(Context& context, const Tile& tile, Element element) {
  if (tile.in_f64 && element == Element::F64) return tile.in_f64;
  return tile.is_typed() ? convert(context, tile.value, element) : convert_arms(context, tile.value, element);
}

ValueId unpacked(Context& context, ValueId value) {
  const Element element = context.kernel.type(value).element;
  if (bits_of(element) >= 8) return value;
  return convert(context, value, is_float(element) ? Element::F32 : is_unsigned(element) ? Element::U8 : Element::I8);
}

ValueId convert_implicitly(Context& context, const Tile& tile, Element element) {
  const Element own = settled_type(context, tile);
  const bool mixes_bool = (own == Element::Bool) != (element == Element::Bool);
  if (mixes_bool || (is_float(own) && !is_float(element))) {
    context.fail(Diag::ImplicitConversion, tile.loc,
                 fmt::format("`{}` does not convert to `{}` implicitly", name_of(own), name_of(element)),
                 element == Element::Bool
                     ? "compare it, as in `x != 0`"
                     : fmt::format("write `{}(…)`{}", name_of(element), mixes_bool ? "" : ", which truncates"));
  }
  if (tile.is_quotient && is_float(element)) {
    context.fail(Diag::IntegerQuotient, tile.loc, "this integer quotient is rounded down, and then used as a float",
                 "write `f32(a) / b` for the real quotient, or `f32(a / b)` if the rounding is meant");
  }
  return convert(context, tile, element);
}

ValueId convert_implicitly(Context& context, const Tile& tile, const Type& type, std::string_view what) {
  if (const DimSet extra = context.dims(tile.value) - type.dims; !extra.empty()) {
    context.fail(
        Diag::DimensionMismatch, tile.loc,
        fmt::format("this value has {}, which {} lacks: it is {}", context.spell(extra), what, context.spell(type)),
        fmt::format("reduce it, as in `sum(x, {})`, or give {} that dimension", context.kernel[*extra.begin()].name,
                    what));
  }
  return context.builder.broadcast(convert_implicitly(context, tile, type.element), type.dims);
}

void expect_integer(Context& context, const Tile& tile, std::string_view what) {
  if (is_integer(context.element(tile))) return;
  context.fail(Diag::TypeMismatch, tile.loc,
               fmt::format("{} must be an integer, and this is `{}`", what, name_of(settled_type(context, tile))),
               "convert it, as in `i32(x)`");
}

ValueId as_index(Context& context, const Tile& tile, std::string_view what) {
  expect_integer(context, tile, what);
  return convert(context, tile, Element::I64);
}

ValueId as_bound(Context& context, const Tile& tile, std::string_view what) {
  if (context.element(tile) != Element::U64) return as_index(context, tile, what);
  return convert(context, apply(context, Opcode::Min, {tile.value, context.builder.constant(Element::U64, INT64_MAX)}),
                 Element::I64);
}

ValueId as_condition(Context& context, const Tile& tile) {
  if (context.element(tile) == Element::Bool) return tile.value;
  context.fail(Diag::TypeMismatch, tile.loc,
               fmt::format("a condition must be a `bool`, and this is `{}`", name_of(settled_type(context, tile))),
               "compare it, as in `x != 0`");
}

}  // namespace tkw::sema
