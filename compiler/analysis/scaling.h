#pragma once

#include <functional>
#include <vector>

#include "compiler/analysis/launch_facts.h"
#include "compiler/analysis/tiles.h"

namespace tkw::analysis {

/// A multiplication by a value, or a division by it.
struct Factoring {
  Opcode by = Opcode::Mul;
  ValueId factor;

  bool operator==(const Factoring&) const = default;
};

/// An `f32` value, and the scalars that then scale it, in order.
struct Scaled {
  ValueId base;
  std::vector<Factoring> steps;
};

/// It takes off as many steps as it can, while `may_pass` allows each scaled value.
Scaled as_scaled(const Kernel& kernel, ValueId value, const std::function<bool(ValueId)>& may_pass = nullptr);

/// What `value` adds to zero, if it is such a sum, and otherwise itself. The two differ only in the sign of a zero.
ValueId without_zero(const Kernel& kernel, ValueId value);

/// Whether a float scalar is known to be above 0.
bool is_positive(const Kernel& kernel, const LaunchFacts& known, ValueId scalar);
/// Whether every factor is.
bool keeps_order(const Kernel& kernel, const LaunchFacts& known, const Scaled& scaled);

/// Whether `condition` has that outcome only where `value` is minus infinity or NaN.
bool means_lowest(const Kernel& kernel, ValueId condition, bool outcome, ValueId value);

}  // namespace tkw::analysis
