#pragma once

#include "compiler/sema/tuning/cuts.h"

namespace tkw::sema {

/// The kernel with a constant for each test of a workgroup's tuned share that cannot change a result. Such a test gives
/// the same in every workgroup that runs, or it only skips writes that their own conditions leave out:
///
///     if group(M) * BM < M { … }
///     if group(M) * BM < n { y = x if @M < n; }
///     if any(c, M) { y = x if c; }
///
/// The result is only for analysis.
ir::Kernel without_shortcuts(ir::Kernel kernel, const TunedCuts& cuts);

}  // namespace tkw::sema
