#include "runtime/api/recent_launches.h"

#include <bit>

#include "runtime/launch/tensor_view.h"

namespace tkw::api {
namespace {

bool add_tensor(std::vector<uint64_t>& key, const DLTensor* tensor) {
  if (tensor == nullptr || tensor->ndim < 0 || tensor->ndim > kMaxRank) return false;
  if (tensor->ndim > 0 && tensor->shape == nullptr) return false;
  key.insert(key.end(), {reinterpret_cast<uint64_t>(tensor->data) + tensor->byte_offset,
                         std::bit_cast<uint64_t>(tensor->device), std::bit_cast<uint32_t>(tensor->dtype),
                         (2 * static_cast<uint64_t>(tensor->ndim)) + (tensor->strides != nullptr ? 1 : 0)});
  key.insert(key.end(), tensor->shape, tensor->shape + tensor->ndim);
  if (tensor->strides != nullptr) key.insert(key.end(), tensor->strides, tensor->strides + tensor->ndim);
  return true;
}

/// Empty for malformed arguments, and valid until this thread's next call.
const std::vector<uint64_t>& key_of(std::span<const tkw_argument> arguments) {
  thread_local std::vector<uint64_t> key;
  key.clear();
  for (const tkw_argument& argument : arguments) {
    key.push_back(argument.kind);
    if (argument.kind == TKW_INTEGER) key.push_back(argument.value.integer);
    if (argument.kind == TKW_REAL) key.push_back(std::bit_cast<uint64_t>(argument.value.real));
    if (argument.kind != TKW_TENSOR || add_tensor(key, argument.value.tensor)) continue;
    key.clear();
    break;
  }
  return key;
}

}  // namespace

std::pair<RecentLaunches::Key, RecentLaunches::Entry>& RecentLaunches::slot_for(const Key& key) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (const uint64_t word : key) hash = (std::rotl(hash, 23) ^ word) * kGoldenRatio;
  slots_.resize(kSlots);
  return slots_[(hash >> 48) % kSlots];
}

RecentLaunches::Entry RecentLaunches::find(std::span<const tkw_argument> arguments) {
  const Key& key = key_of(arguments);
  const std::scoped_lock lock(mutex_);
  const auto& [known, launch] = slot_for(key);
  return !key.empty() && known == key ? launch : nullptr;
}

void RecentLaunches::add(std::span<const tkw_argument> arguments, Entry launch) {
  const Key& key = key_of(arguments);
  const std::scoped_lock lock(mutex_);
  auto& slot = slot_for(key);
  slot.first = key;
  slot.second.swap(launch);
}

void RecentLaunches::clear() {
  const std::scoped_lock lock(mutex_);
  slots_.clear();
}

}  // namespace tkw::api
