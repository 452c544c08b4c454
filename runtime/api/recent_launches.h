#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/include/tkw/runtime.h"
#include "runtime/launch/module.h"

namespace tkw::api {

/// What a kernel's latest launches came to. A newer one may displace any other.
class RecentLaunches {
 public:
  using Entry = std::shared_ptr<const tkw_prepared>;

  /// By all that the arguments say. Programs that allocate from a pool repeat the same few.
  /// With lists the values of scalars do not count, since an optimiser changes those at every step.
  Entry find(std::span<const tkw_argument> arguments);
  void add(std::span<const tkw_argument> arguments, Entry launch);

  /// The code of a plain launch, by all that the choice of code depends on. So it serves tensors at new addresses, and
  /// new scalars. Its module is null if there is none.
  Compiled find_code(const Device& device, const Binding& binding);
  void add_code(const Device& device, const Binding& binding, Compiled code);

  /// For when the same arguments should get other code.
  void clear();

 private:
  template <typename Value>
  using Slots = std::vector<std::pair<std::vector<uint64_t>, Value>>;

  std::mutex mutex_;
  Slots<Entry> launches_;
  Slots<Compiled> code_;
};

}  // namespace tkw::api
