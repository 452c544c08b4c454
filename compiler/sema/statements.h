#pragma once

#include "compiler/sema/context.h"

namespace tkw::sema {

/// Checks the statements in a scope of their own, up to any `return`. An error loses only its statement.
void execute_block(Context& context, std::span<const syntax::Statement> block);
void execute_statement(Context& context, const syntax::Statement& statement);

}  // namespace tkw::sema
