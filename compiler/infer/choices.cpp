#include "compiler/infer/choices.h"

#include <algorithm>

namespace tkw::infer {

int64_t Choices::pick(std::string key, std::vector<int64_t> options, std::vector<Diag> relieves) {
  std::ranges::replace(key, ' ', '_');  // Command lines and tuning records spell it as one word.
  const auto earlier = std::ranges::find(decisions_, key, &Decision::key);
  if (earlier != decisions_.end()) return earlier->taken;
  const auto pin = pinned_.find(key);
  const bool on_offer = pin != pinned_.end() && std::ranges::count(options, pin->second) > 0;
  const int64_t taken = on_offer ? pin->second : options.front();
  decisions_.push_back({std::move(key), std::move(options), taken, std::move(relieves)});
  return taken;
}

int64_t Choices::pick_blindly(std::string key, std::vector<int64_t> options) {
  const size_t before = decisions_.size();
  const int64_t taken = pick(std::move(key), std::move(options), {});
  if (decisions_.size() > before) decisions_.back().modelled = false;
  return taken;
}

}  // namespace tkw::infer
