#include "runtime/sim/machine/mbarrier.h"

#include <cstring>

#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;

/// The state is kept apart. Memory holds this instead, so that a store over a live mbarrier is noticed.
constexpr uint64_t kMarker = 0x7265'6972'7261'626d;

std::string name_of(const Warp& warp, const Mbarrier& barrier) {
  return "the mbarrier at " + describe_shared(*warp.cluster->warps[barrier.initialisation.warp].block, barrier.address);
}

void complete_if_due(const Warp& warp, const Access& cause, Mbarrier& barrier) {
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  if (barrier.copies_in_flight != 0) {
    Report(warp, FaultKind::InFlight,
           text("phase {} of {} ends while a copy that signals it is in flight", barrier.phase, name_of(warp, barrier)))
        .site("ended", cause)
        .site("last copy", barrier.last_copy)
        .note("the phase must expect all the bytes that its copies bring, before its last arrival")
        .raise();
  }
  barrier.arriving.seen.join(barrier.agent, {barrier.epoch(), kAllLanes});
  barrier.completed = barrier.arriving;
  barrier.pending = barrier.count;
  ++barrier.phase;
  warp.cluster->wake();
}

}  // namespace

void initialise_mbarrier(Warp& warp, int lane, Location location, uint64_t count) {
  if (location.space != Space::Shared || location.block != warp.block) {
    fail(warp, lane_bit(lane), FaultKind::Illegal, "an mbarrier must be initialised in the block's own shared memory");
  }
  if (count < 1 || count > kMaxCount) {
    fail(warp, lane_bit(lane), FaultKind::Illegal,
         text("an mbarrier's count must be 1 to {}, not {}", kMaxCount, count));
  }
  const Access access = warp.access(lane_bit(lane), Use::Write);
  std::memcpy(claim(warp, access, location, sizeof kMarker).data, &kMarker, sizeof kMarker);
  Mbarrier& barrier = warp.block->mbarriers[static_cast<uint32_t>(location.address)];
  barrier = {.address = static_cast<uint32_t>(location.address),
             .agent = barrier.agent != kNoAgent ? barrier.agent : warp.cluster->new_agent(warp),
             .first_epoch = barrier.epoch() + 1,
             .initialisation = access,
             .count = static_cast<int64_t>(count),
             .pending = static_cast<int64_t>(count)};
}

Mbarrier& find_mbarrier(Warp& warp, Mask lanes, Location location) {
  Block& block = *location.block;
  const auto found = block.mbarriers.find(static_cast<uint32_t>(location.address));
  if (location.space != Space::Shared || found == block.mbarriers.end()) {
    fail(warp, lanes, FaultKind::Uninitialised,
         text("no mbarrier has been initialised at {}", describe(warp, location)));
  }
  Mbarrier& barrier = found->second;
  if (std::memcmp(&block.shared[location.address], &kMarker, sizeof kMarker) != 0) {
    Report report(warp, FaultKind::Illegal, text("{} has been overwritten", name_of(warp, barrier)));
    report.here("used", lanes);
    for (const Access& access : block.granules[location.address / kGranuleBytes].history) {
      if (is_write(access.use) && (access.bytes >> location.address % kGranuleBytes & 0xff) != 0)
        report.site("written", access);
    }
    report.raise();
  }
  if (!warp.is_after(barrier.initialisation, lanes) && !barrier.initialisation.covered_by(warp.clock.init_fenced)) {
    Report(warp, FaultKind::Race,
           text("{} is used with nothing to order that after its initialisation", name_of(warp, barrier)))
        .here("used", lanes)
        .site("initialised", barrier.initialisation)
        .raise();
  }
  return barrier;
}

void arrive(const Warp& warp, const Access& cause, Mbarrier& barrier, uint64_t count) {
  if (count > static_cast<uint64_t>(barrier.pending)) {
    Report(warp, FaultKind::Illegal,
           text("{} arrivals at {}, whose phase {} awaits only {} more of its {}", count, name_of(warp, barrier),
                barrier.phase, barrier.pending, barrier.count))
        .site("arrival", cause)
        .site("initialised", barrier.initialisation)
        .raise();
  }
  barrier.pending -= static_cast<int64_t>(count);
  complete_if_due(warp, cause, barrier);
}

void expect_bytes(const Warp& warp, const Access& cause, Mbarrier& barrier, int64_t bytes) {
  barrier.bytes += bytes;
  if (barrier.bytes > kMaxCount || barrier.bytes < -kMaxCount) {
    Report(warp, FaultKind::Illegal,
           text("{} would expect {} bytes, and can count only to {}", name_of(warp, barrier), barrier.bytes, kMaxCount))
        .site("run", cause)
        .raise();
  }
  complete_if_due(warp, cause, barrier);
}

Access start_signalling_copy(Warp& warp, int lane, Location location, uint32_t bytes) {
  Mbarrier& barrier = find_mbarrier(warp, lane_bit(lane), location);
  // From this version on, the manual says that a copy reaches its mbarrier as threads do.
  constexpr int kNeedsNoFence = 94;
  if (warp.cluster->kernel().module->version < kNeedsNoFence &&
      !barrier.initialisation.covered_by(warp.clock.init_fenced)) {
    Report(warp, FaultKind::MissingFence,
           text("a copy signals {}, whose initialisation was not fenced", name_of(warp, barrier)))
        .here("copy", lane_bit(lane))
        .site("initialised", barrier.initialisation)
        .note("fence.mbarrier_init or fence.proxy.async must follow the initialisation")
        .raise();
  }
  Access access = warp.access(lane_bit(lane), Use::Write);
  access.agent = barrier.agent;
  access.stamp.epoch = barrier.epoch();
  access.asynchronous = access.async_proxy = true;
  visit(warp, access, *location.block);
  ++barrier.copies_in_flight;
  barrier.last_copy = access;
  warp.cluster->defer([&warp, &barrier, access, bytes] {
    --barrier.copies_in_flight;
    expect_bytes(warp, access, barrier, -int64_t{bytes});
  });
  return access;
}

}  // namespace tkw::sim
