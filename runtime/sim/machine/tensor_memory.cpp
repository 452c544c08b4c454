#include "runtime/sim/machine/tensor_memory.h"

#include <algorithm>

#include "runtime/sim/machine/cluster.h"
#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

constexpr int kFewestColumns = 32;

std::string describe_cell(int lane, int column) { return text("lane {}, column {} of tensor memory", lane, column); }

}  // namespace

void TensorMemory::restart() {
  cells_.resize(size_t{kTensorLanes} * kTensorColumns);
  histories_.resize(size_t{kTensorLanes / kLaneRun} * kTensorColumns);
  for (std::vector<Touch>& history : histories_) history.clear();
  allocations_.clear();
  most_columns_ = kTensorColumns;
}

std::optional<int> TensorMemory::allocate(const Warp& warp, int columns) {
  const auto refuse = [&](std::string_view why) {
    fail(warp, kAllLanes, FaultKind::Illegal, text("cannot allocate {} columns of tensor memory: {}", columns, why));
  };
  if (columns < kFewestColumns || columns > kTensorColumns || !std::has_single_bit(static_cast<unsigned>(columns)))
    refuse("that must be a power of two from 32 to 512");
  if (most_columns_ == 0) refuse("the block has given up its permit");
  if (columns > most_columns_) refuse("the block has asked for fewer before");
  // From the top, so that a kernel which takes its address for zero goes wrong.
  for (int first = kTensorColumns - columns; first >= 0; first -= columns) {
    const auto meets = [&](const Allocation& other) {
      return first < other.column + other.columns && other.column < first + columns;
    };
    if (std::ranges::any_of(allocations_, meets)) continue;
    allocations_.push_back({first, columns, warp.access(kAllLanes, Use::Write)});
    most_columns_ = columns;
    return first;
  }
  return std::nullopt;
}

void TensorMemory::free(const Warp& warp, int column, int columns) {
  const auto found = std::ranges::find(allocations_, column, &Allocation::column);
  if (found == allocations_.end() || found->columns != columns) {
    fail(warp, kAllLanes, FaultKind::Illegal,
         text("no allocation of {} columns of tensor memory starts at column {}", columns, column));
  }
  claim(warp, warp.access(kAllLanes, Use::Write), By::Freeing, {0, kTensorLanes, column, columns});
  allocations_.erase(found);
}

void TensorMemory::check_all_freed(const Warp& last) const {
  if (allocations_.empty()) return;
  Report(last, FaultKind::Illegal, text("block {} exits without freeing its tensor memory", last.block->index))
      .site("allocated", allocations_.front().made)
      .raise();
}

void TensorMemory::check_bounds(const Warp& warp, const Access& access, const Cells& cells) const {
  if (cells.lane % kLaneRun != 0) {
    fail(warp, access.stamp.lanes, FaultKind::Misaligned,
         text("an access starts at {}, and its lane must be a multiple of {}", describe_cell(cells.lane, cells.column),
              kLaneRun));
  }
  for (int column = cells.column; column < cells.column + cells.columns;) {
    const auto found = std::ranges::find_if(allocations_, [&](const Allocation& each) {
      return column >= each.column && column < each.column + each.columns;
    });
    if (found == allocations_.end() || cells.lane + cells.lanes > kTensorLanes) {
      fail(warp, access.stamp.lanes, FaultKind::OutOfBounds,
           text("{} is not allocated", describe_cell(cells.lane + cells.lanes - 1, column)));
    }
    column = found->column + found->columns;
  }
}

/// The manual orders a product after the copies before it and after the products into its own accumulator, and wants a
/// fence on each side of the synchronisation that orders any other pair. Compilers whose code is known to work emit no
/// such fence, and count on all products and copies of a thread running in order. So a kernel is held to the manual if
/// it has any of those fences, and otherwise to that practice.
void TensorMemory::check_order(const Warp& warp, const Touch& earlier, const Touch& later, int lane, int column) {
  const auto raise = [&](FaultKind kind, std::string_view problem, std::string_view note) {
    const auto use = [](const Touch& touch) { return is_write(touch.access.use) ? "write" : "read"; };
    Report(warp, kind, text("{} {}", describe_cell(lane, column), problem))
        .site(later.by == By::Freeing ? "freed" : use(later), later.access)
        .site(text("earlier {}", use(earlier)), earlier.access)
        .note(note)
        .raise();
  };
  const bool by_manual = warp.cluster->kernel().fences_tensor_memory;
  const bool is_fenced = earlier.access.covered_by(warp.tensor_view);
  const bool follows_in_order = (earlier.by == By::Accumulation && later.by == By::Accumulation) ||
                                (earlier.by == By::Copy && (later.by == By::Accumulation || later.by == By::Operand));
  if (earlier.by != By::Threads && earlier.access.agent == later.access.agent && (follows_in_order || !by_manual))
    return;
  if (follows_in_order && is_fenced) return;
  if (!earlier.access.covered_by(warp.clock.seen)) {
    raise(FaultKind::InFlight, "is accessed while an earlier access may be in flight",
          earlier.by == By::Threads ? "its warp needs a tcgen05.wait, and then a barrier if this is another warp"
                                    : "this warp must wait for an mbarrier that a later tcgen05.commit arrives at");
  }
  const bool is_own = earlier.by == By::Threads && earlier.access.warp == warp.agent;
  if (!by_manual || is_fenced || is_own || later.by == By::Freeing) return;
  raise(FaultKind::MissingFence, "passes from one thread to another without a fence",
        earlier.access.covered_by(warp.clock.tensor_fenced)
            ? "a tcgen05.fence::after_thread_sync must follow this warp's wait"
            : "a tcgen05.fence::before_thread_sync must precede the earlier warp's arrival");
}

void TensorMemory::claim(const Warp& warp, const Access& access, By by, const Cells& cells) {
  check_bounds(warp, access, cells);
  const Touch touch{access, by};
  const bool writes = is_write(access.use);
  for (int lane = cells.lane; lane < cells.lane + cells.lanes; lane += kLaneRun) {
    for (int column = cells.column; column < cells.column + cells.columns; ++column) {
      std::vector<Touch>& history = histories_[(lane / kLaneRun * kTensorColumns) + column];
      if (history.empty() && !writes) {
        fail(warp, access.stamp.lanes, FaultKind::Uninitialised,
             text("nothing has written {}", describe_cell(lane, column)));
      }
      for (const Touch& earlier : std::span(history).first(writes ? history.size() : 1))
        check_order(warp, earlier, touch, lane, column);
      std::erase_if(history, [&](const Touch& earlier) {
        return writes || (!is_write(earlier.access.use) && earlier.access.agent == access.agent && earlier.by == by);
      });
      if (by != By::Freeing) history.push_back(touch);
    }
  }
}

}  // namespace tkw::sim
