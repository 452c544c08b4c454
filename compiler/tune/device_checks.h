#pragma once

#include <map>
#include <memory>
#include <string>

#include "compiler/ir/precision.h"
#include "compiler/jit/jit.h"
#include "compiler/tune/test_bench.h"

namespace tkw::tune {

/// The tuner's own kernels. They copy and compare tensors where those are, which for large ones is far quicker than
/// bringing them to the host.
class DeviceChecks {
 public:
  DeviceChecks(TestBench& bench, std::string target);

  Launch copy(uint64_t from, uint64_t to, int64_t bytes);
  Launch fill(uint64_t address, int64_t bytes, uint8_t value);

  /// The root mean square of the values that do not stand for infinity.
  double magnitude(const TensorView& tensor);
  /// How many elements of `actual` are further from `expected` than `allowance`. A NaN equals any other.
  int64_t count_differences(const TensorView& actual, const TensorView& expected, ir::Allowance allowance);
  /// The same for floats with several rows, where `allowance` is for values of `magnitude`: in a row of larger values,
  /// its absolute part grows in proportion.
  int64_t count_differences_by_rows(const TensorView& actual, const TensorView& expected, ir::Allowance allowance,
                                    double magnitude);

 private:
  Launch prepare(const std::string& source, std::span<const Argument> arguments);
  /// Runs a kernel whose first parameter is two `Sum`s, which start as zeros.
  template <typename Sum>
  std::array<Sum, 2> accumulate(const std::string& source, std::vector<Argument> arguments);

  TestBench& bench_;
  std::string target_;
  std::shared_ptr<void> sums_;
  std::map<std::string, Jit> programs_;  ///< By source.
};

}  // namespace tkw::tune
