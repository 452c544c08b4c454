#include "runtime/sim/machine/clock.h"

#include <algorithm>

namespace tkw::sim {

void VectorClock::join(Agent agent, Stamp stamp) {
  if (agent >= stamps_.size()) stamps_.resize(agent + 1);
  stamps_[agent].join(stamp);
}

void VectorClock::join(const VectorClock& other) {
  const size_t size = other.stamps_.size();
  if (size > stamps_.size()) stamps_.resize(size);
  Stamp* ours = stamps_.data();
  const Stamp* theirs = other.stamps_.data();
  for (size_t i = 0; i < size; ++i) ours[i].join(theirs[i]);
}

void Clock::join(const Clock& other) {
  seen.join(other.seen);
  shared_fenced.join(other.shared_fenced);
  global_fenced.join(other.global_fenced);
  init_fenced.join(other.init_fenced);
  tensor_fenced.join(other.tensor_fenced);
  executed.join(other.executed);
  horizon = std::max(horizon, other.horizon);
}

void Clock::clear() {
  for (VectorClock* clock : {&seen, &shared_fenced, &global_fenced, &init_fenced, &tensor_fenced, &executed})
    clock->clear();
  horizon = 0;
}

}  // namespace tkw::sim
