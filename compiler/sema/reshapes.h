#pragma once

#include "compiler/sema/builtins.h"
#include "compiler/sema/memory.h"

/// `split`, `join` and `concat`, which are subscripts that need no arithmetic.
namespace tkw::sema {

/// `split` and `join`.
Entity call_reshape(Context& context, const Builtin& builtin, Arguments arguments);
Entity call_concat(Context& context, const Builtin& builtin, Arguments arguments);

/// Whether it is a call of `split` or `join`, with a first argument.
bool is_reshape(const Context& context, const syntax::Expr& expr);
/// The subscripts that such a call gives a tensor with these axes, as the target of a write.
std::vector<Replacement> evaluate_reshape(Context& context, const syntax::Expr& call, DimSet axes);

}  // namespace tkw::sema
