#pragma once

#include "compiler/tune/tuner.h"
#include "runtime/program/plan.h"

namespace tkw::tune {

/// Tunes each different stage of a launch in turn, on what the stages before it have computed, with a share of the
/// budget in proportion to its time.
///
/// A trial is of the whole program: its cost is the sum of the stages', and its settings name their kernels, as in
/// `gemm.BM`, or `gemm#2.BM` for the second of that name. The last trial has every stage's winner, and is the best.
Tuning tune_program(Jit& jit, program::Callable program, TestBench& bench, const Binding& binding,
                    const Options& options);

/// As `tune` does, unless the launch splits a fold. Its pieces are then tuned as the stages of a program are.
Tuning tune_kernel(Jit& jit, size_t kernel, TestBench& bench, const Binding& binding, const Options& options);

}  // namespace tkw::tune
