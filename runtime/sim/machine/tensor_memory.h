#pragma once

#include <optional>
#include <vector>

#include "runtime/sim/machine/warp.h"

/// A block's tensor memory: 128 lanes by 512 columns of 32-bit cells, which only `tcgen05` instructions reach.
namespace tkw::sim {

inline constexpr int kTensorLanes = 128;
inline constexpr int kTensorColumns = 512;
/// Every instruction takes whole runs of so many lanes in a column, so that is the unit that has a history.
inline constexpr int kLaneRun = 16;

/// Some columns of some runs of lanes.
struct Cells {
  int lane = 0;
  int lanes = 0;
  int column = 0;
  int columns = 0;
};

/// The cells from a tensor memory address on.
constexpr Cells cells_at(uint64_t address, int lanes, int columns) {
  return {static_cast<int>(address >> 16 & 0xffff), lanes, static_cast<int>(address & 0xffff), columns};
}

class TensorMemory {
 public:
  /// What accesses the cells, which decides what it is ordered with.
  enum class By : uint8_t { Threads, Accumulation, Operand, Copy, Freeing };

  void restart();

  /// Gives the first of `columns` columns, or nothing while too few are free.
  std::optional<int> allocate(const Warp& warp, int columns);
  void free(const Warp& warp, int column, int columns);
  void relinquish() { most_columns_ = 0; }
  /// For a block whose last warp has exited.
  void check_all_freed(const Warp& last) const;

  /// Checks and records an access.
  void claim(const Warp& warp, const Access& access, By by, const Cells& cells);
  uint32_t* lane(int number) { return &cells_[static_cast<size_t>(number) * kTensorColumns]; }

 private:
  struct Touch {
    Access access;
    By by;
  };
  struct Allocation {
    int column;
    int columns;
    Access made;
  };

  void check_bounds(const Warp& warp, const Access& access, const Cells& cells) const;
  static void check_order(const Warp& warp, const Touch& earlier, const Touch& later, int lane, int column);

  std::vector<uint32_t> cells_;
  std::vector<std::vector<Touch>> histories_;  ///< The last write comes first, and then the reads since.
  std::vector<Allocation> allocations_;
  int most_columns_ = kTensorColumns;  ///< That the next allocation may ask for.
};

}  // namespace tkw::sim
