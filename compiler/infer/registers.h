#pragma once

#include "compiler/infer/context.h"

/// What tiles take of the register file.
namespace tkw::infer {

/// In each thread.
int registers_of(const Kernel& kernel, ValueId id);

/// How many more each thread that computes could keep live from the start of the kernel to the end of `op`,
/// or without one, throughout.
int spare_registers(const Kernel& kernel, const Target& target, OpId op);

}  // namespace tkw::infer
