#pragma once

#include "compiler/sema/context.h"

/// A kernel with lists is checked as it runs for one item. These are the further rules that several items need.
namespace tkw::sema {

void check_list_parameters(Context& context, const syntax::Kernel& source);

/// On the finished body: reports each plain write to a shared tensor that items would race on.
void check_shared_writes(Context& context);

/// Fails if a program calls a kernel with lists at `call`.
void check_callable(Context& context, const syntax::Kernel& callee, SourceLoc call);

}  // namespace tkw::sema
