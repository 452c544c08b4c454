#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "compiler/sema/context.h"

/// The rules of element types: promotion, literals, and what converts implicitly.
namespace tkw::sema {

/// An elementwise operation on operands that have their types already. It folds constants.
ValueId apply(Context& context, Opcode code, std::vector<ValueId> operands);

/// The type that arithmetic on `element` is done in.
Element promoted(Element element);
/// Whether `wide` has every value of `narrow`.
bool holds_all(Element wide, Element narrow);
/// Whether `element` has exactly every value that a literal can take.
bool holds_literal(Context& context, Element element, const Tile& literal);

/// The type that a tile has with no context: a literal's is i64 or f32.
Element settled_type(const Context& context, const Tile& tile);
ValueId settle(Context& context, const Tile& tile);
/// The type that arithmetic on these has. `what` is as in "`+`". Only literals give i64 or f64.
Element common_type(Context& context, std::span<const Tile> tiles, std::string_view what);

/// As `f16(x)` does.
ValueId convert(Context& context, ValueId value, Element element);
ValueId convert(Context& context, const Tile& tile, Element element);
/// No value stays in a 4-bit type: it goes on as an `i8`, a `u8` or an `f32`.
ValueId unpacked(Context& context, ValueId value);
/// As an assignment does.
ValueId convert_implicitly(Context& context, const Tile& tile, Element element);
/// The same, then broadcast. `what` is as in "`acc`".
ValueId convert_implicitly(Context& context, const Tile& tile, const Type& type, std::string_view what);

void expect_integer(Context& context, const Tile& tile, std::string_view what);
/// To i64.
ValueId as_index(Context& context, const Tile& tile, std::string_view what);
/// The same, but a `u64` that is too large does not wrap.
ValueId as_bound(Context& context, const Tile& tile, std::string_view what);
ValueId as_condition(Context& context, const Tile& tile);

}  // namespace tkw::sema
