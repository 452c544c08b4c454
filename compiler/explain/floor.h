#pragma once

#include <map>
#include <string>

#include "compiler/cost/tally.h"

namespace tkw::explain {

/// The time below which no code could do a launch's work: the longest of moving each tensor once, its products at the
/// tensor cores' peak, and its floating-point arithmetic at one instruction for a function or a multiply-add.
struct Floor {
  double seconds = 0;
  const char* source = "";  ///< As in "of moving each tensor once".
  double far = 1;           ///< The best kernels come within this many times of such a floor.

  bool is_far_below(double estimate) const;
  /// As in "1.2 times the 80.0 us of moving each tensor once".
  std::string distance_text(double estimate) const;
};

Floor floor_of(const ir::Kernel& kernel, const Target& target, const cost::Tally& tally,
               const std::map<ir::OpId, cost::Work>& work);

/// Of a tensor, what the average block cannot avoid moving.
double least_bytes(const cost::Tally& tally, const cost::Tally::Traffic& traffic);

}  // namespace tkw::explain
