#pragma once

#include "compiler/sema/context.h"

/// Control flow. The `var`s that a region assigns become its arguments and results.
namespace tkw::sema {

void execute(Context& context, const syntax::For& loop);
void execute(Context& context, const syntax::If& branch);
void execute(Context& context, const syntax::While& loop);
void execute(Context& context, const syntax::Counted& loop);

/// A block that runs only if no `break` or `return` before it has.
void execute_unless_left(Context& context, std::span<const syntax::Statement> statements);

}  // namespace tkw::sema
