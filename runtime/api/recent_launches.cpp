#include "runtime/api/recent_launches.h"

#include <algorithm>
#include <bit>

#include "runtime/launch/tensor_view.h"

namespace tkw::api {
namespace {

using Key = std::vector<uint64_t>;

constexpr size_t kSlots = 256;
/// No code relies on more of an address than its remainder by this.
constexpr uint64_t kMostAlignment = 128;

/// Valid until this thread's next call.
Key& empty_key() {
  thread_local Key key;
  key.clear();
  return key;
}

bool add_tensor(Key& key, const DLTensor* tensor) {
  if (tensor == nullptr || tensor->ndim < 0 || tensor->ndim > kMaxRank) return false;
  if (tensor->ndim > 0 && tensor->shape == nullptr) return false;
  key.insert(key.end(), {reinterpret_cast<uint64_t>(tensor->data) + tensor->byte_offset,
                         std::bit_cast<uint64_t>(tensor->device), std::bit_cast<uint32_t>(tensor->dtype),
                         (2 * static_cast<uint64_t>(tensor->ndim)) + (tensor->strides != nullptr ? 1 : 0)});
  key.insert(key.end(), tensor->shape, tensor->shape + tensor->ndim);
  if (tensor->strides != nullptr) key.insert(key.end(), tensor->strides, tensor->strides + tensor->ndim);
  return true;
}

bool add_list(Key& key, const tkw_list* list) {
  if (list == nullptr || (list->count > 0 && list->tensors == nullptr) || list->count > INT32_MAX) return false;
  key.push_back(list->count);
  return std::ranges::all_of(std::span(list->tensors, list->count),
                             [&](const DLTensor& tensor) { return add_tensor(key, &tensor); });
}

/// Empty for malformed arguments.
const Key& key_of(std::span<const tkw_argument> arguments) {
  Key& key = empty_key();
  const bool has_lists = std::ranges::count(arguments, TKW_LIST, &tkw_argument::kind) > 0;
  for (const tkw_argument& argument : arguments) {
    key.push_back(argument.kind);
    if (argument.kind == TKW_INTEGER && !has_lists) key.push_back(argument.value.integer);
    if (argument.kind == TKW_REAL && !has_lists) key.push_back(std::bit_cast<uint64_t>(argument.value.real));
    if (argument.kind == TKW_LIST ? add_list(key, argument.value.list)
                                  : argument.kind != TKW_TENSOR || add_tensor(key, argument.value.tensor))
      continue;
    key.clear();
    break;
  }
  return key;
}

const Key& key_of(const Device& device, const Binding& binding) {
  Key& key = empty_key();
  key.push_back(reinterpret_cast<uintptr_t>(&device));
  key.insert(key.end(), binding.extents.begin(), binding.extents.end());
  for (const Argument& argument : binding.arguments) {
    const auto* view = std::get_if<TensorView>(&argument);
    key.push_back(view != nullptr ? view->address % kMostAlignment : kMostAlignment);
    if (view == nullptr) continue;
    const auto first_there = std::ranges::find_if(binding.arguments, [&](const Argument& other) {
      const auto* earlier = std::get_if<TensorView>(&other);
      return earlier != nullptr && earlier->address == view->address;
    });
    key.push_back(first_there - binding.arguments.begin());
    key.insert(key.end(), view->strides.begin(), view->strides.begin() + view->rank);
  }
  return key;
}

template <typename Slots>
auto& slot_for(Slots& slots, const Key& key) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (const uint64_t word : key) hash = (std::rotl(hash, 23) ^ word) * kGoldenRatio;
  slots.resize(kSlots);
  return slots[(hash >> 48) % kSlots];
}

template <typename Slots>
auto find_in(Slots& slots, const Key& key, std::mutex& mutex) {
  const std::scoped_lock lock(mutex);
  const auto& [known, value] = slot_for(slots, key);
  return !key.empty() && known == key ? value : typename Slots::value_type::second_type();
}

/// What it displaces is left in `value`, to be freed without the lock.
template <typename Slots, typename Value>
void add_to(Slots& slots, const Key& key, Value& value, std::mutex& mutex) {
  const std::scoped_lock lock(mutex);
  auto& slot = slot_for(slots, key);
  slot.first = key;
  std::swap(slot.second, value);
}

}  // namespace

RecentLaunches::Entry RecentLaunches::find(std::span<const tkw_argument> arguments) {
  return find_in(launches_, key_of(arguments), mutex_);
}

void RecentLaunches::add(std::span<const tkw_argument> arguments, Entry launch) {
  add_to(launches_, key_of(arguments), launch, mutex_);
}

Compiled RecentLaunches::find_code(const Device& device, const Binding& binding) {
  return find_in(code_, key_of(device, binding), mutex_);
}

void RecentLaunches::add_code(const Device& device, const Binding& binding, Compiled code) {
  add_to(code_, key_of(device, binding), code, mutex_);
}

void RecentLaunches::clear() {
  const std::scoped_lock lock(mutex_);
  launches_.clear();
  code_.clear();
}

}  // namespace tkw::api
