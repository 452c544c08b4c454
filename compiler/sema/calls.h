#pragma once

#include "compiler/sema/context.h"

namespace tkw::sema {

/// Converts to a type, inlines a `fn`, or calls a built-in function. No value is the empty tuple.
Entity evaluate_call(Context& context, const syntax::Expr& call);

/// There must be as many arguments as it takes.
Entity inline_call(Context& context, const syntax::Function& function, std::span<const Entity> arguments,
                   SourceLoc loc);

}  // namespace tkw::sema
