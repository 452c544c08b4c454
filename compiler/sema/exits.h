#pragma once

#include <span>
#include <vector>

#include "compiler/sema/context.h"

/// `break`, and `return` from a kernel. Each sets a flag of `Context::exits`, and whatever follows it runs under the
/// condition that no flag is set. So the IR has no jumps.
namespace tkw::sema {

/// Whether they have a `break` that is in no loop of their own.
bool breaks(std::span<const syntax::Statement> statements);
bool returns(std::span<const syntax::Statement> statements);

/// A flag that is not set.
Variable new_flag(Context& context, std::string name);
/// Those of `exits` that are not null.
std::vector<Variable*> flags_of(const Exits& exits);

/// A scalar: whether no flag is set.
ValueId goes_on(Context& context);
/// Where that is known to hold.
void clear_flags(Context& context);

/// What a flag is after the `If` that was just built, given what it was `before` and is at the end of each arm.
ValueId flag_after(Context& context, ir::OpId branch, ValueId before, ValueId then, ValueId otherwise);

}  // namespace tkw::sema
