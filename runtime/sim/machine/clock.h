#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/sim/machine/lanes.h"

/// Who knows of what.
///
/// An *agent* accesses memory: a warp, one of a warp's asynchronous engines, or the copies that signal one mbarrier. It
/// numbers the stretches of its life as *epochs*: a warp's end when it synchronises, an engine's are its groups, and an
/// mbarrier's are its phases. Two accesses are ordered if the later one's warp has a clock that covers the earlier.
namespace tkw::sim {

/// Numbered within a cluster.
using Agent = uint16_t;
inline constexpr Agent kNoAgent = UINT16_MAX;

/// Everything that an agent did before `epoch`, and what `lanes` did in it.
struct Stamp {
  uint32_t epoch = 0;
  Mask lanes = 0;

  bool covers(Stamp other) const {
    return epoch > other.epoch || (epoch == other.epoch && (other.lanes & ~lanes) == 0);
  }

  void join(Stamp other) {
    lanes = (epoch >= other.epoch ? lanes : 0) | (other.epoch >= epoch ? other.lanes : 0);
    epoch = epoch > other.epoch ? epoch : other.epoch;
  }
};

class VectorClock {
 public:
  Stamp operator[](Agent agent) const { return agent < stamps_.size() ? stamps_[agent] : Stamp{}; }
  void join(Agent agent, Stamp stamp);
  void join(const VectorClock& other);
  void clear() { stamps_.clear(); }

 private:
  std::vector<Stamp> stamps_;
};

struct Clock {
  VectorClock seen;           ///< What happens before.
  VectorClock shared_fenced;  ///< What does so by way of a proxy fence on shared memory.
  VectorClock global_fenced;  ///< The same for global memory.
  VectorClock init_fenced;    ///< What does so by way of a fence that publishes the initialisation of mbarriers.
  VectorClock tensor_fenced;  ///< The accesses to tensor memory that a fence or a `tcgen05.commit` has passed on.
  VectorClock executed;       ///< What a cluster barrier showed to have run, even if it was relaxed.
  uint32_t horizon = 0;       ///< Releases through atomics up to this time are acquired. See `Releases`.

  void join(const Clock& other);
  void clear();
};

/// Strong accesses are atomic, relaxed or volatile, and do not race with each other.
enum class Use : uint8_t { Read, Write, StrongRead, StrongWrite };

constexpr bool is_write(Use use) { return use == Use::Write || use == Use::StrongWrite; }
constexpr bool is_strong(Use use) { return use >= Use::StrongRead; }

/// An access to memory, with enough to order it against a later one and to report it.
struct Access {
  Stamp stamp;
  uint32_t pc = 0;
  uint32_t cluster = 0;
  Agent agent = 0;
  uint16_t warp = 0;   ///< The one that issued it, numbered within the cluster.
  uint16_t bytes = 0;  ///< In a `History`, the bytes for which it still matters.
  Use use = Use::Read;
  bool asynchronous : 1 = false;
  bool async_proxy : 1 = false;
  bool noncoherent : 1 = false;

  bool covered_by(const VectorClock& clock) const { return clock[agent].covers(stamp); }
};

/// The accesses to a granule of memory that a later one could race with.
using History = std::vector<Access>;
inline constexpr uint32_t kGranuleBytes = 16;

}  // namespace tkw::sim
