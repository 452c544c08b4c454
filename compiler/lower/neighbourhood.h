#pragma once

#include "compiler/lower/emitter.h"

/// What the entry of a program's stage does with its `Neighbourhood`, which is its last parameters.
namespace tkw::lower {

void add_neighbourhood(Variant& variant);

/// For every thread, at the start of the entry.
void start_stage(Code& code, llvm::Function& entry);

/// Waits for the stream's earlier kernels, and lets the next one start. `stage` is null for a plain kernel.
void follow_earlier_kernels(Code& code, llvm::Function* stage);

/// The L2 cache's policy for loads of a parameter, as an i64. Null unless the kernel is a stage of its own.
Word cache_policy(Emitter& e, ParamId tensor);

/// For the end of the entry. The next kernel waits for this one alone, so this one must not end before those that it
/// ran beside.
void outlast_earlier_kernels(Code& code, llvm::Function& entry, const Target& target);

}  // namespace tkw::lower
