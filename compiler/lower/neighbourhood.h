#pragma once

#include "compiler/lower/emitter.h"

/// What the entry of a program's stage does with its `Neighbourhood`, which is its last parameters.
namespace tkw::lower {

void add_neighbourhood(Variant& variant);

/// For every thread, at the start of the entry.
void start_stage(Code& code, llvm::Function& entry);

/// Waits for the stream's earlier kernels, and lets the next one start. `stage` is null for a plain kernel.
void follow_earlier_kernels(Code& code, llvm::Function* stage);

/// For one thread of each block, once the block has issued its last load.
void end_stage(Code& code, llvm::Function& entry);

/// Does that in wave `wave` of the block, if the kernel is a stage.
void end_loads(Emitter& e, int wave);

}  // namespace tkw::lower
