#pragma once

#include "compiler/sema/programs/host.h"

namespace tkw::sema {

void invoke(Host& host, const syntax::Invocation& call);

/// Calls a kernel that writes a scalar, or copies a view, to `target`.
void assign(Host& host, const TensorRef& target, const syntax::Expr& value, SourceLoc loc);

/// Calls a kernel that zeroes a new temp, should the launch find that it may be read where nothing has written it.
void clear_if_needed(Host& host, const TensorRef& temp, SourceLoc loc);

}  // namespace tkw::sema
