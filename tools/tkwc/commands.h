#pragma once

#include "tools/tkwc/messages.h"
#include "tools/tkwc/options.h"

namespace tkw::tool {

// Each command throws when it fails, and then has changed no file.
void compile(const Options& options);
void grad(const Options& options);
void run(const Options& options);
void check(const Options& options);
void check_gradients(const Options& options);
void bench(const Options& options);
void explain(const Options& options);
void format_files(const Options& options);
/// This one keeps in its record what it had found by then.
void tune_kernel(const Options& options);

}  // namespace tkw::tool
