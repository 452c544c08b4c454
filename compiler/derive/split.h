#pragma once

#include <optional>
#include <vector>

#include "compiler/derive/half.h"

/// Shares a long fold among workgroups, by making two kernels of one. Split-K and flash-decoding are this one rule.
///
///     var acc: f32[M, N] = 0;                      workgroup …, K into P;
///     for K { acc = mma(a, b, acc); }    becomes   var acc: f32[M, N] = 0;
///     c = gelu(acc);                               for K { acc = mma(a, b, acc); }
///                                                  parts[P: group(K)] = acc;
///
///                                        and       c = gelu(sum(parts, P));
///
/// The parts are merged in a fixed order, so every run gives the same bits. A loop that writes as it goes, as that of a
/// scan does, runs again in the second kernel: each part goes on from the merged parts before it.
namespace tkw::derive {

inline constexpr int64_t kMostParts = 1024;

struct Split {
  Half parts;  ///< It keeps the cut of the source.
  Half rest;   ///< It has no constraint, unless it `scans`.
  std::vector<Parameter> temps;
  DimId count;  ///< Each temp has it. Its extent is the number of parts.
  /// What `rest` folds the parts along. Its extent may be greater, so that a few variants serve every count.
  DimId bound;
  bool scans = false;  ///< Then `rest` has the cut of `parts`, and holds `bound` whole.
};

/// The dimensions of the loops that might be split: those that follow no effect and no loop over the same
/// dimensions that they need.
DimSet long_folds(const Kernel& kernel);

/// Of the first such loop over `dim`. There is none unless sema can prove how its `var`s merge, and the rest can be
/// lifted.
std::optional<Split> split_fold(const Kernel& kernel, DimId dim);

}  // namespace tkw::derive
