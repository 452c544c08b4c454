#pragma once

#include "compiler/syntax/cursor.h"

namespace tkw::syntax {

Expr parse_expression(Cursor& cursor);
Expr parse_unary(Cursor& cursor);
/// One with no operator looser than `+`, so that a `>` ends it.
Expr parse_sum(Cursor& cursor);
/// An expression, or an `atomic` update that gives the old values.
Expr parse_value(Cursor& cursor);
TypeExpr parse_type(Cursor& cursor);

}  // namespace tkw::syntax
