#pragma once

#include <optional>
#include <span>

#include "compiler/sema/programs/host.h"

namespace tkw::sema {

/// Whether the expression is a tensor or a view of one, and not a scalar.
bool is_view(const Context& context, const syntax::Expr& expr);

/// Within a loop, a view has only the part of the loop's dimension that is in hand, unless it is subscripted there.
TensorRef evaluate_view(Host& host, const syntax::Expr& expr);

/// With exactly these axes, in this order. It is repeated along those that it lacks.
TensorRef arrange(Host& host, const TensorRef& tensor, std::span<const TensorRef::Axis> axes, SourceLoc loc);

/// The axes that a type has here: none for a dimension of which a loop has one position in hand.
std::vector<TensorRef::Axis> axes_named(Host& host, std::span<const syntax::Name> dims);

/// A value that the host can compute here. `what` is as in "a condition".
Formula host_formula(Host& host, ValueId value, SourceLoc loc, std::string_view what);

/// As in "`bf16[M, K]`".
std::string spell(const Host& host, const TensorRef& tensor);

}  // namespace tkw::sema
