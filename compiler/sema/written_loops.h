#pragma once

#include "compiler/sema/loader.h"
#include "compiler/syntax/tree.h"

namespace tkw::sema {

/// Whether `body` has a `for`, or names a function that does. If not, the loops of its kernel are left to the compiler.
bool has_written_loop(const Parsed& parsed, const syntax::Block& body);

}  // namespace tkw::sema
