#pragma once

#include <optional>

#include "compiler/sema/programs/host.h"

namespace tkw::sema {

/// Nothing after an error. `specialisation` is null unless another program calls it.
std::optional<program::Definition> check_program(Session& session, Callees& callees, const syntax::Kernel& source,
                                                 const Specialisation* specialisation);

}  // namespace tkw::sema
