#pragma once

#include <cstddef>
#include <cstring>
#include <mutex>
#include <string>

#include "runtime/sim/machine/cluster.h"

/// Every access to memory passes through here, to be checked for bounds, initialisation and races.
namespace tkw::sim {

/// Generic addresses of the spaces other than global lie in windows above any address of the host.
constexpr uint64_t window_of(Space space) {
  if (space == Space::Global || space == Space::Generic) return 0;
  return (0xf0 + static_cast<uint64_t>(space == Space::SharedCluster ? Space::Shared : space)) << 56;
}

/// The space that a generic address falls in. Shared memory is `SharedCluster`.
Space space_of(uint64_t generic);

struct Location {
  Space space = Space::Global;  ///< Neither `Generic` nor `SharedCluster`.
  uint64_t address = 0;
  Block* block = nullptr;  ///< Whose shared memory.

  Location operator+(uint64_t offset) const { return {space, address + offset, block}; }
  bool operator==(const Location&) const = default;
};

/// Resolves the address that `lane` gave, and checks its alignment.
Location locate(Warp& warp, int lane, Space space, uint64_t address, uint32_t alignment);
std::string describe(const Warp& warp, Location location);

/// Bytes that may be accessed now. No other host thread touches them while this lives.
struct Claim {
  std::byte* data;
  std::unique_lock<std::mutex> lock;
};

/// Checks and records an access. Shared and changing global memory must be claimed a granule at a time. `incoming` is
/// what a plain store will write: threads that write the same value without order are not racing.
Claim claim(Warp& warp, const Access& access, Location location, uint32_t size, const std::byte* incoming = nullptr);

/// The same for an access that reads and then writes.
Claim claim_to_modify(Warp& warp, const Access& access, Location location, uint32_t size);

/// These take any size.
void load(Warp& warp, const Access& access, Location from, std::byte* to, uint32_t size);
void store(Warp& warp, const Access& access, Location to, const std::byte* from, uint32_t size);

static_assert(std::endian::native == std::endian::little, "memory is shared with the host as it is");

/// `memcpy`, without the cost of a call at the usual sizes.
inline void copy_bytes(void* to, const void* from, size_t size) {
  switch (size) {
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, size);
  }
}

/// An unsigned value of up to 8 bytes.
inline uint64_t read_bytes(const std::byte* from, size_t size) {
  uint64_t value = 0;
  copy_bytes(&value, from, size);
  return value;
}

inline void write_bytes(std::byte* to, size_t size, uint64_t value) { copy_bytes(to, &value, size); }

/// The blocks of the cluster that the mask of a multicast names.
Mask multicast_ranks(const Warp& warp, int lane, Register mask);

/// Checks that `lanes` know that `block` has started.
void check_started(const Warp& warp, Mask lanes, const Block& block);

/// Checks that `block` is running, and notes that it must outlive `access`.
void visit(Warp& warp, const Access& access, Block& block);

/// Counts the bank conflicts and sectors of one instruction.
class Traffic {
 public:
  explicit Traffic(uint32_t size) : size_(size) {}
  void add(int lane, Location location) {
    addresses_[lane] = location.address;
    if (location.space == Space::Shared) shared_ |= lane_bit(lane);
    if (location.space == Space::Global) global_ |= lane_bit(lane);
  }
  void count(Statistics& statistics) const;

 private:
  Values addresses_;
  uint32_t size_;
  Mask shared_ = 0;
  Mask global_ = 0;
};

}  // namespace tkw::sim
