#pragma once

#include "compiler/passes/context.h"

namespace tkw::passes {

/// Puts a loop's exchange between wave groups on a ring, where shared memory has room and `pipeline` can then read it a
/// step late. It needs no barrier there, so the groups drift apart, and one works on results while the other
/// multiplies.
///
///     shared_store %x, %tile      becomes     %slot = acquire; shared_store %x, %slot; commit
///     mma %tile                               %tile = wait; mma %tile; release
void put_exchanges_on_rings(Kernel& kernel, Context& context);

}  // namespace tkw::passes
