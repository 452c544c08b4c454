#pragma once

#include "compiler/analysis/indexing.h"

namespace tkw::analysis {

/// The longest dimension that counts as a window, and the longest that does if it slides.
inline constexpr int kLongestWindow = 8;
inline constexpr int kLongestFilter = 64;

/// The short dimensions that are only reduced away from a large tile: a pool's window, the taps of a filter, the three
/// coordinates of a point, the states of a channel. Each thread holds all of them, so they need no padding and their
/// reductions no exchange.
struct Windows {
  DimSet dims;
  /// How many neighbours a thread should hold along each dimension, other than the contiguous one, over which a window
  /// slides. They share most of their elements.
  PerDim runs;
  /// How many results, each with its whole window, give a thread enough to do and fit its registers.
  int results = 8;
};

Windows windows_of(const Kernel& kernel, const LaunchFacts& known, Indexing& indexing);

}  // namespace tkw::analysis
