#pragma once

#include "compiler/sema/context.h"

/// A value outside the loop over a dimension under `tile` may have that dimension: it has a *slot* for each place in a
/// step. The IR knows the slots as a whole dimension of their own, and each use within the loop as a subscript.
namespace tkw::sema {

/// What `dim` means in a type here: its slots, if it is under `tile` and this is outside its loop.
DimId dim_or_slots(Context& context, DimId dim);

/// What `dim` means for an operand that has the dimensions `held`: its slots, if that has those.
DimId as_held(const Context& context, DimId dim, DimSet held);
/// For the sake of messages, slots have the name of their dimension until this gives them their own.
void name_slots(Context& context);

/// `value`, with the positions of the step in hand in place of the slots that an enclosing loop steps through.
ValueId in_step(Context& context, ValueId value);
/// The reverse. The slots that the step leaves empty keep what `old` has.
ValueId in_slots(Context& context, ValueId value, ValueId old);

}  // namespace tkw::sema
