#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/ir/precision.h"
#include "tools/tkwc/data/host_tensor.h"

namespace tkw::tool {

struct Comparison {
  int64_t elements = 0;
  int64_t wrong = 0;
  int64_t undefined = 0;  ///< Those that are NaN in both, or whose expected value has overflowed. They prove nothing,
  int64_t unsteady = 0;   ///< nor do those that differ by no more than their sensitivity explains.
  double worst = 0;       ///< The largest error, as a part of the error allowed.
  std::string examples;   ///< A line for each of the first wrong elements.

  int64_t compared() const { return elements - undefined - unsteady; }
};

/// What runs of the reference on altered inputs have shown about each element of a result. They tell a wrong result
/// from one on which two right executors may differ, since they round and order their sums differently.
class Sensitivity {
 public:
  /// Nothing is known yet. It refers to `expected`.
  explicit Sensitivity(const HostTensor& expected) : expected_(expected) {}

  /// Takes the result for nudged inputs. An element that moves far is ill-conditioned.
  void add_nudged(const HostTensor& result);
  /// Takes the result for somewhat larger inputs. An element that is no longer finite is close to overflowing.
  void add_enlarged(const HostTensor& result);
  /// Takes the result for the same inputs, with roundings that are as good as those of `expected`.
  void add_rerounded(const HostTensor& result);

  /// What those add to the allowance of the element with this number.
  double rounding(int64_t element) const;
  /// Whether the element with this number may be `distance` further off than its allowance.
  bool explains(int64_t element, double distance) const;

 private:
  const HostTensor& expected_;
  std::vector<double> spreads_;
  std::vector<double> roundings_;
  std::vector<bool> near_overflow_;
};

/// The root mean square of the values, without those such as -1e30 that stand for infinity.
double typical_magnitude(const HostTensor& tensor);

/// With `finite_only`, for data that may overflow, an element counts only if its expected value is finite.
Comparison compare(const HostTensor& actual, const HostTensor& expected, ir::Allowance allowance,
                   const Sensitivity& sensitivity, bool finite_only);

}  // namespace tkw::tool
