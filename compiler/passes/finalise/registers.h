#pragma once

#include "compiler/passes/context.h"

/// What the register file leaves to tiles, in each thread that computes.
namespace tkw::passes {

int registers_for_tiles(const Kernel& kernel, const Context& context);

/// How many more could be live from the start of the kernel to the end of `op`, or without one, throughout.
int spare_registers(const Kernel& kernel, const Context& context, OpId op);

/// Whether tiles leave too few for the scalars of a loop over workgroups.
bool has_scarce_registers(const Kernel& kernel, const Context& context);

}  // namespace tkw::passes
