#include "runtime/sim/machine/memory.h"

#include <algorithm>
#include <cstring>

#include "runtime/sim/machine/races.h"
#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

uint16_t granule_bytes(uint64_t address, uint32_t size) {
  return static_cast<uint16_t>(low_bits(static_cast<int>(size)) << address % kGranuleBytes);
}

[[noreturn]] void fail_outside(const Warp& warp, const Access& access, Location location, uint32_t size,
                               std::string_view why) {
  fail(warp, access.stamp.lanes, FaultKind::OutOfBounds,
       text("a {} of {} bytes at {}{}", is_write(access.use) ? "write" : "read", size, describe(warp, location), why));
}

bool fits(uint64_t address, uint64_t size, uint64_t capacity) {
  return address <= capacity && size <= capacity - address;
}

std::byte* claim_shared(Warp& warp, const Access& access, Location location, uint32_t size, const std::byte* incoming) {
  Block& block = *location.block;
  if (location.address < kFirstSharedAddress || !fits(location.address, size, block.shared.size())) {
    fail_outside(warp, access, location, size,
                 text("; the block has {} dynamic bytes, from address {}", warp.cluster->launch.shape.shared_bytes,
                      warp.cluster->kernel().dynamic_shared_address));
  }
  if (&block != warp.block) visit(warp, access, block);
  std::byte* data = &block.shared[location.address];
  SharedGranule& granule = block.granules[location.address / kGranuleBytes];
  const uint16_t bytes = granule_bytes(location.address, size);
  if (const unsigned missing = bytes & ~granule.initialised; missing != 0 && !is_write(access.use)) {
    const uint64_t first = location.address / kGranuleBytes * kGranuleBytes + std::countr_zero(missing);
    fail(warp, access.stamp.lanes, FaultKind::Uninitialised,
         text("nothing has written {}", describe_shared(block, first)));
  }
  granule.initialised |= bytes;
  if (granule.allocation == bytes && !is_write(access.use)) {
    // Code that is known to work lets TMA overwrite the address of its tensor memory after only a barrier.
    Access unfenced = access;
    unfenced.async_proxy = true;
    check_and_record(warp, unfenced, location, bytes, granule.history, {data, incoming, size});
    return data;
  }
  if (is_write(access.use)) granule.allocation &= ~bytes;
  check_and_record(warp, access, location, bytes, granule.history, {data, incoming, size});
  return data;
}

/// An atomic on elements narrower than any instruction's is a loop on the word around them, which may overhang the
/// tensor.
const GlobalMemory::Tensor* find_narrow_elements(const GlobalMemory& global, uint64_t word) {
  for (uint64_t address = word; address < word + 4; ++address) {
    const GlobalMemory::Tensor* tensor = global.find(address, 1);
    if (tensor != nullptr && tensor->region.tensor().element_bits < 32) return tensor;
  }
  return nullptr;
}

Claim claim_global(Warp& warp, const Access& access, Location location, uint32_t size, const std::byte* incoming) {
  if (const LaunchShape& shape = warp.cluster->launch.shape; shape.overlaps && !shape.is_beside && !warp.follows) {
    fail(warp, access.stamp.lanes, FaultKind::Race,
         text("{} is accessed before `griddepcontrol.wait`, while an earlier kernel may use it",
              describe(warp, location)));
  }
  GlobalMemory& global = warp.cluster->launch.global;
  const GlobalMemory::Tensor* tensor = global.find(location.address, size);
  if (tensor == nullptr && is_strong(access.use) && size == 4) tensor = find_narrow_elements(global, location.address);
  if (tensor == nullptr) {
    fail_outside(warp, access, location, size, global.find(location.address, 1) ? ", which runs off the tensor" : "");
  }
  if (is_write(access.use) && !tensor->region.tensor().writable) {
    fail_outside(warp, access, location, size, ", which is not writable");
  }
  auto* data = reinterpret_cast<std::byte*>(location.address);  // NOLINT(performance-no-int-to-ptr)
  if (!tensor->changes) return {data, {}};
  auto [history, lock] = global.history(location.address);
  check_and_record(warp, access, location, granule_bytes(location.address, size), history, {data, incoming, size});
  return {data, std::move(lock)};
}

/// Memory that is a thread's own or constant, and so cannot race.
std::byte* claim_private(Warp& warp, const Access& access, Location location, uint32_t size) {
  Launch& launch = warp.cluster->launch;
  std::span<std::byte> memory(launch.data.base, launch.data.bytes);
  if (location.space == Space::Param) memory = launch.parameters;
  if (location.space == Space::Local) {
    const size_t bytes = launch.kernel.local_bytes;
    memory = std::span(warp.local).subspan(first_lane(access.stamp.lanes) * bytes, bytes);
  } else if (is_write(access.use)) {
    fail_outside(warp, access, location, size, ", which is not writable");
  }
  if (!fits(location.address, size, memory.size())) {
    fail_outside(warp, access, location, size, text(", of which there are {} bytes", memory.size()));
  }
  return &memory[location.address];
}

/// The part of `size` bytes from `location` that is in its granule.
uint32_t piece_of(Location location, uint32_t size) {
  return std::min(size, kGranuleBytes - static_cast<uint32_t>(location.address % kGranuleBytes));
}

/// How many distinct values `address / unit` takes among `lanes`, in the fullest of `banks` residues.
uint32_t most_distinct(const Values& addresses, Mask lanes, int unit_bits, uint32_t banks) {
  std::array<uint8_t, kLanes> counts{};
  Values units;
  auto end = units.begin();
  for (const int lane : EachLane(lanes)) {
    const uint64_t unit = addresses[lane] >> unit_bits;
    uint8_t& count = counts[unit & (banks - 1)];
    if (count != 0 && (end[-1] == unit || std::find(units.begin(), end, unit) != end)) continue;
    *end++ = unit;
    ++count;
  }
  return std::ranges::max(counts);
}

}  // namespace

Space space_of(uint64_t generic) {
  for (const Space space : {Space::SharedCluster, Space::Local, Space::Param, Space::Const}) {
    if (generic >> 56 == window_of(space) >> 56) return space;
  }
  return Space::Global;
}

Location locate(Warp& warp, int lane, Space space, uint64_t address, uint32_t alignment) {
  if (space == Space::Generic) {
    space = space_of(address);
    address -= window_of(space);
  }
  Location location{space, space == Space::Global ? address : address & UINT32_MAX, warp.block};
  if (space == Space::Shared || space == Space::SharedCluster) {
    const uint64_t rank = location.address >> kRankShift;
    if (space == Space::Shared ? rank != static_cast<uint64_t>(warp.block->rank)
                               : rank >= warp.cluster->blocks.size()) {
      fail(warp, lane_bit(lane), FaultKind::OutOfBounds,
           text("shared address {:#x} belongs to rank {}, and is used by rank {} of {} as a shared::{} address",
                location.address, rank, warp.block->rank, warp.cluster->blocks.size(),
                space == Space::Shared ? "cta" : "cluster"));
    }
    location = {Space::Shared, address & low_bits(kRankShift), &warp.cluster->blocks[rank]};
  }
  if ((location.address & (alignment - 1)) != 0) {
    fail(warp, lane_bit(lane), FaultKind::Misaligned,
         text("{} is {} bytes past a multiple of {}", describe(warp, location), location.address % alignment,
              alignment));
  }
  return location;
}

std::string describe(const Warp& warp, Location location) {
  switch (location.space) {
    case Space::Global: return warp.cluster->launch.global.describe(location.address);
    case Space::Shared: return describe_shared(*location.block, location.address);
    case Space::Local: return text("byte {} of local memory", location.address);
    case Space::Param: return text("byte {} of the parameters", location.address);
    default: return text("byte {} of constant memory", location.address);
  }
}

Claim claim(Warp& warp, const Access& access, Location location, uint32_t size, const std::byte* incoming) {
  if (location.space == Space::Shared) return {claim_shared(warp, access, location, size, incoming), {}};
  if (location.space == Space::Global) return claim_global(warp, access, location, size, incoming);
  return {claim_private(warp, access, location, size), {}};
}

Claim claim_to_modify(Warp& warp, const Access& access, Location location, uint32_t size) {
  if (location.space == Space::Shared) {
    Access reading = access;
    reading.use = Use::StrongRead;
    claim(warp, reading, location, size);
  }
  return claim(warp, access, location, size);
}

void load(Warp& warp, const Access& access, Location from, std::byte* to, uint32_t size) {
  for (uint32_t done = 0, piece = 0; done < size; done += piece) {
    piece = piece_of(from + done, size - done);
    std::memcpy(to + done, claim(warp, access, from + done, piece).data, piece);
  }
}

void store(Warp& warp, const Access& access, Location to, const std::byte* from, uint32_t size) {
  for (uint32_t done = 0, piece = 0; done < size; done += piece) {
    piece = piece_of(to + done, size - done);
    std::memcpy(claim(warp, access, to + done, piece, from + done).data, from + done, piece);
  }
}

Mask multicast_ranks(const Warp& warp, int lane, Register mask) {
  const auto ranks = static_cast<Mask>(warp.get(mask, lane));
  if (const size_t blocks = warp.cluster->blocks.size(); ranks == 0 || ranks >> blocks != 0)
    fail(warp, lane_bit(lane), FaultKind::Illegal, text("a multicast mask of {:#b} in a cluster of {}", ranks, blocks));
  return ranks;
}

void check_started(const Warp& warp, Mask lanes, const Block& block) {
  const auto is_known = [&](const Warp& peer) {
    return warp.clock.executed[peer.agent].epoch != 0 || warp.clock.seen[peer.agent].epoch != 0;
  };
  if (&block == warp.block || std::ranges::any_of(block.warps, is_known)) return;
  fail(warp, lanes, FaultKind::Race,
       text("the memory of block {} is accessed before a cluster barrier shows that it has started", block.index));
}

void visit(Warp& warp, const Access& access, Block& block) {
  if (&block != warp.block && block.live_warps == 0) {
    fail(warp, access.stamp.lanes, FaultKind::Race,
         text("the shared memory of block {} is accessed after that block has exited", block.index));
  }
  check_started(warp, access.stamp.lanes, block);
  Access& latest = block.visits[access.agent];
  Stamp stamp = latest.stamp;
  stamp.join(access.stamp);
  latest = access;
  latest.stamp = stamp;
}

void Traffic::count(Statistics& statistics) const {
  if (global_ != 0) {
    ++statistics.global_accesses;
    statistics.global_sectors += most_distinct(addresses_, global_, 5, 1);
  }
  if (shared_ == 0) return;
  ++statistics.shared_accesses;
  // The banks serve 128 bytes in a pass, so wide accesses go a half or a quarter of the warp at a time.
  const uint32_t width = std::max(size_, 4U);
  const int together = static_cast<int>(128 / width);
  for (int first = 0; first < kLanes; first += together) {
    const Mask lanes = shared_ & static_cast<Mask>(low_bits(together) << first);
    if (lanes != 0)
      statistics.bank_conflicts += most_distinct(addresses_, lanes, std::countr_zero(width), together) - 1;
  }
}

}  // namespace tkw::sim
