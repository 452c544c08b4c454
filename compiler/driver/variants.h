#pragma once

#include <functional>
#include <span>
#include <string>

#include "compiler/driver/planning.h"
#include "runtime/module/program.h"

namespace tkw {

/// Runs `work` on a stack that is deep enough for these kernels, and reports the refusal that it throws, if any.
void run_inference(std::span<const ir::Kernel> kernels, Diagnostics& diagnostics, const std::function<void()>& work);

/// Solves and lowers each variant. Gives a module (manifest and PTX), or the text that `options.output` asks for.
/// The module also gets `programs`, whose stages are among the jobs. Throws an `passes::Refusal`.
std::string generate_code(std::span<const KernelJob> jobs, const CodeOptions& options, Diagnostics& diagnostics,
                          const program::Definitions& programs = {});

}  // namespace tkw
