#pragma once

#include "compiler/sema/context.h"

namespace tkw::sema {

/// Adds to the session's `DeclaredTypes` what the name at `entity.loc` now denotes, if that has a type.
void note_declared_type(const Context& context, const Entity& entity);

}  // namespace tkw::sema
