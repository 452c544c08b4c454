#pragma once

#include "compiler/sema/context.h"

namespace tkw::sema {

/// Declares the names of a kernel or a program in the context's scope, and evaluates its constraints. Gives false after
/// an error.
bool check_heading(Context& context, const syntax::Kernel& source);

/// Nothing after an error. `specialisation` is null unless a program calls it.
std::optional<ir::Kernel> check_kernel(Session& session, const syntax::Kernel& source,
                                       const Specialisation* specialisation);

}  // namespace tkw::sema
