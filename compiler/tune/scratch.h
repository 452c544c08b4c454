#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/tune/device_checks.h"

namespace tkw::tune {

/// Runs variants of a kernel on copies of a launch's tensors. The caller's own are only read.
class Scratch {
 public:
  /// It refers to the bench and the binding.
  Scratch(TestBench& bench, const VariantSet& variants, const Binding& binding);

  /// Loads the code on the device.
  void load(const Compiled& code) const;
  /// Takes what `code` writes as the right results.
  void expect(const Compiled& code);
  /// How the results of `code` differ from those by more than rounding; empty if they do not.
  std::string disagreement(const Compiled& code);
  /// Of one launch with its tensors out of the cache. See `TestBench::cost`.
  double cost(const Compiled& code, double seconds);

 private:
  /// Arguments like the caller's, with the same strides and alignment.
  struct Copy {
    Binding binding;
    std::vector<std::shared_ptr<void>> memory;
  };

  /// How near a written tensor must be to the expected one.
  struct Margin {
    ir::Allowance allowance;
    double magnitude = 0;  ///< Of the values that the allowance is for; 0 for integers.
  };

  Copy make_copy(bool with_inputs);
  /// The launches that give a copy's tensors of one access their first contents.
  std::vector<Launch> resets(const Copy& copy, Access access);
  void run_afresh(const Compiled& code, const Copy& copy);

  TestBench& bench_;
  const ir::Kernel& kernel_;
  const Binding& given_;
  DeviceChecks checks_;
  std::map<int, ByteRange> ranges_;  ///< Of each tensor that has elements.
  Copy expected_;
  std::vector<Copy> copies_;
  std::map<int, Margin> margins_;    ///< For each written tensor.
  std::optional<double> resetting_;  ///< The cost of resetting the `inout` tensors of every copy.
};

}  // namespace tkw::tune
