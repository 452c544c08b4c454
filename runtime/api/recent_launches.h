#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/include/tkw/runtime.h"

namespace tkw::api {

/// Prepared launches, by all that their arguments say. Programs that allocate from a pool repeat the same few.
class RecentLaunches {
 public:
  using Entry = std::shared_ptr<const tkw_prepared>;

  Entry find(std::span<const tkw_argument> arguments);
  void add(std::span<const tkw_argument> arguments, Entry launch);
  /// For when the same arguments should get other code.
  void clear();

 private:
  using Key = std::vector<uint64_t>;
  static constexpr size_t kSlots = 256;

  std::pair<Key, Entry>& slot_for(const Key& key);

  std::mutex mutex_;
  std::vector<std::pair<Key, Entry>> slots_;
};

}  // namespace tkw::api
