#include <algorithm>

#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/ordering.h"
#include "runtime/sim/instructions/reduction.h"
#include "runtime/sim/machine/mbarrier.h"
#include "runtime/sim/machine/report.h"
#include "runtime/sim/machine/tensor_map.h"

// TMA. A copy, of a tensor's box or of plain bytes, is planned as a list of 16-byte pieces and then carried out.
namespace tkw::sim {
namespace {

struct BulkCopy {
  bool loads = false;  ///< Towards `near`, with an mbarrier. Otherwise away from it, in a bulk group.
  Address near;        ///< In shared memory.
  Address far;         ///< A tensor map if there are coordinates.
  Registers coordinates;
  Register size;
  Address mbarrier;
  Register multicast;
  bool in_pair = false;  ///< The mbarrier may be in the other block of the receiver's pair.
  std::optional<Reduction> reduction;
  Type type;  ///< Of a reduction without a tensor map.
};

struct Piece {
  Location far;
  uint64_t near;
  uint32_t present;  ///< How many of its bytes are inside the tensor.
};

struct Plan {
  Block* block;
  Type type;
  std::vector<Piece> pieces;
};

Type type_of(Element element) {
  const auto bits = static_cast<uint8_t>(bits_of(element));
  if (!is_float(element)) return {is_unsigned(element) ? Type::Kind::Unsigned : Type::Kind::Signed, bits};
  if (bits == 8) return {Type::Kind::Unsigned, bits};
  return element == Element::F16 ? kF16 : element == Element::BF16 ? kBF16 : bits == 32 ? kF32 : kF64;
}

TensorMapShape read_tensor_map(Warp& warp, int lane, const BulkCopy& copy) {
  const Location location = locate(warp, lane, copy.far.space, copy.far.in(warp, lane), 64);
  if (location.space == Space::Local || location.space == Space::Shared) {
    fail(warp, lane_bit(lane), FaultKind::Illegal,
         text("the tensor map is at {}, and must be a grid-constant parameter, constant or global",
              describe(warp, location)));
  }
  TensorMap map;
  load(warp, warp.access(lane_bit(lane), Use::Read), location, map.bytes.data(), sizeof map.bytes);
  const std::optional<TensorMapShape> shape = decode_tensor_map(map);
  if (!shape)
    fail(warp, lane_bit(lane), FaultKind::Illegal, text("there is no tensor map at {}", describe(warp, location)));
  if (static_cast<size_t>(shape->rank) != copy.coordinates.size()) {
    fail(warp, lane_bit(lane), FaultKind::Illegal,
         text("{} coordinates for a tensor map of rank {}", copy.coordinates.size(), shape->rank));
  }
  if (const uint64_t row = shape->box[0] * shape->strides[0]; row < static_cast<uint64_t>(shape->swizzle_bytes)) {
    fail(warp, lane_bit(lane), FaultKind::Unsupported,
         text("the box's rows of {} bytes are narrower than its {}-byte swizzle", row, shape->swizzle_bytes));
  }
  return *shape;
}

std::array<int64_t, 5> read_corner(Warp& warp, int lane, const BulkCopy& copy, const TensorMapShape& shape) {
  std::array<int64_t, 5> corner{};
  for (int i = 0; i < shape.rank; ++i) {
    corner[i] = static_cast<int32_t>(warp.get(copy.coordinates[i], lane));
    if (corner[i] < 0 && !copy.loads) {
      fail(warp, lane_bit(lane), FaultKind::Illegal,
           text("coordinate {} of a tensor store is negative: {}", i, corner[i]));
    }
  }
  if (corner[0] * static_cast<int64_t>(shape.strides[0]) % 16 != 0) {
    fail(warp, lane_bit(lane), FaultKind::Misaligned,
         text("the innermost coordinate, {} elements of {} bytes, is not a multiple of 16 bytes", corner[0],
              shape.strides[0]));
  }
  return corner;
}

Plan plan_box(Warp& warp, int lane, const BulkCopy& copy) {
  const TensorMapShape shape = read_tensor_map(warp, lane, copy);
  const std::array<int64_t, 5> corner = read_corner(warp, lane, copy, shape);
  // A swizzle repeats every eight rows.
  const Location near =
      locate(warp, lane, copy.near.space, copy.near.in(warp, lane), std::max(128, 8 * shape.swizzle_bytes));
  const auto element = static_cast<int64_t>(shape.strides[0]);
  const auto tensor_row = static_cast<int64_t>(shape.extents[0]) * element;
  uint64_t bytes = element;
  std::array<uint64_t, 5> counts{};
  for (int i = 0; i < shape.rank; ++i) bytes *= counts[i] = (shape.box[i] + shape.steps[i] - 1) / shape.steps[i];
  if (bytes > near.block->shared.size()) {
    fail(warp, lane_bit(lane), FaultKind::OutOfBounds, text("a box of {} bytes does not fit in shared memory", bytes));
  }

  Plan plan{near.block, type_of(shape.element)};
  for (uint64_t row = 0, offset = 0; offset < bytes; ++row) {
    uint64_t address = shape.address;
    bool inside = true;
    for (uint64_t i = 1, rest = row; i < static_cast<uint64_t>(shape.rank); rest /= counts[i++]) {
      const uint64_t position = corner[i] + (rest % counts[i] * shape.steps[i]);
      inside &= position < shape.extents[i];
      address += position * shape.strides[i];
    }
    for (int64_t x = corner[0] * element; x < (corner[0] + shape.box[0]) * element; x += 16, offset += 16) {
      int64_t present = inside && x >= 0 ? std::clamp<int64_t>(tensor_row - x, 0, 16) : 0;
      // Seen on the hardware: a store goes on past the end of a row, to the next multiple of 16 bytes.
      if (!copy.loads && present > 0) present = 16;
      plan.pieces.push_back({{Space::Global, address + x},
                             swizzle(near.address + offset, shape.swizzle_bytes),
                             static_cast<uint32_t>(present)});
    }
  }
  return plan;
}

Plan plan_bytes(Warp& warp, int lane, const BulkCopy& copy) {
  const Location near = locate(warp, lane, copy.near.space, copy.near.in(warp, lane), 16);
  const Location far = locate(warp, lane, copy.far.space, copy.far.in(warp, lane), 16);
  const uint64_t size = warp.get(copy.size, lane);
  if (size % 16 != 0 || size > near.block->shared.size()) {
    fail(warp, lane_bit(lane), FaultKind::Illegal,
         text("a bulk copy of {} bytes: it must be a multiple of 16 that fits in shared memory", size));
  }
  Plan plan{near.block, copy.type};
  for (uint64_t offset = 0; offset < size; offset += 16)
    plan.pieces.push_back({far + offset, near.address + offset, 16});
  return plan;
}

/// Writes `size` bytes, or combines them with what is there.
void deliver(Warp& warp, Access access, const BulkCopy& copy, Type type, Location to, const std::byte* from,
             uint32_t size) {
  if (!copy.reduction) return store(warp, access, to, from, size);
  access.use = Use::StrongWrite;
  const Claim claimed = claim_to_modify(warp, access, to, size);
  for (uint32_t i = 0, step = type.bytes(); i < size; i += step) {
    write_bytes(claimed.data + i, step,
                reduce(*copy.reduction, type, read_bytes(claimed.data + i, step), read_bytes(from + i, step)));
  }
}

void load_into(Warp& warp, int lane, const BulkCopy& copy, const Plan& plan, Block& receiver, Location mbarrier) {
  const Access writing = start_signalling_copy(warp, lane, mbarrier, static_cast<uint32_t>(plan.pieces.size() * 16));
  Access reading = writing;
  reading.use = Use::Read;
  for (const auto& [far, near, present] : plan.pieces) {
    std::array<std::byte, 16> bytes{};
    load(warp, reading, far, bytes.data(), present);
    deliver(warp, writing, copy, plan.type, {Space::Shared, near, &receiver}, bytes.data(), 16);
  }
}

void run_load(Warp& warp, int lane, const BulkCopy& copy, const Plan& plan) {
  Location mbarrier = locate(warp, lane, copy.mbarrier.space, copy.mbarrier.in(warp, lane), 8);
  const int other = mbarrier.block->rank ^ plan.block->rank;
  if (other > (copy.in_pair ? 1 : 0)) {
    fail(warp, lane_bit(lane), FaultKind::Illegal, "a copy's mbarrier must be in the block that it writes to");
  }
  if (!copy.multicast) return load_into(warp, lane, copy, plan, *plan.block, mbarrier);
  std::vector<Block>& blocks = warp.cluster->blocks;
  for (const int rank : EachLane(multicast_ranks(warp, lane, copy.multicast))) {
    mbarrier.block = &blocks[copy.in_pair ? (rank & ~1) | (mbarrier.block->rank & 1) : rank];
    load_into(warp, lane, copy, plan, blocks[rank], mbarrier);
  }
}

void run_store(Warp& warp, int lane, const BulkCopy& copy, const Plan& plan) {
  const Access reading = warp.access(warp.bulk_reads, lane_bit(lane), Use::Read);
  const Access writing = warp.access(warp.bulk_writes, lane_bit(lane), Use::Write);
  visit(warp, reading, *plan.block);
  for (const auto& [far, near, present] : plan.pieces) {
    if (present == 0) continue;
    std::array<std::byte, 16> bytes;
    load(warp, reading, {Space::Shared, near, plan.block}, bytes.data(), present);
    deliver(warp, writing, copy, plan.type, far, bytes.data(), present);
  }
}

BulkCopy take_copy(Decoder& d, bool reduces) {
  const bool tensor = d.take("tensor");
  const size_t rank = tensor ? 1 + d.choose({"1d", "2d", "3d", "4d", "5d"}) : 0;
  const Space to = d.space();
  const Space from = d.space();
  BulkCopy copy{.loads = d.choose({"mbarrier::complete_tx::bytes", "bulk_group"}) == 0};
  d.require(to != Space::Generic && from != Space::Generic && copy.loads == (to != Space::Global),
            "its state spaces do not suit its way of completing");
  if (tensor) d.take("tile");
  if (tensor && copy.loads && d.kernel().module->architecture == 100) {
    copy.in_pair = d.take_any({"cta_group::1", "cta_group::2"}) == "cta_group::2";
    if (copy.in_pair) d.kernel().tensor_blocks = 2;
  }
  if (reduces) {
    copy.reduction = take_reduction(d);
    d.take("noftz");
    if (!tensor) copy.type = d.type();
    d.kernel().communicates = true;
  }
  if (copy.loads) copy.near = d.address(to);
  copy.far = tensor ? d.address(Space::Generic, &copy.coordinates) : d.address(copy.loads ? from : to);
  d.require(copy.coordinates.size() == rank, "the number of coordinates is not its rank");
  if (!copy.loads) copy.near = d.address(from);
  if (!tensor) copy.size = d.input(kU32);
  if (copy.loads) copy.mbarrier = d.address(to);
  if (copy.loads && d.take("multicast::cluster")) copy.multicast = d.input(kU16);
  if (d.take("L2::cache_hint")) d.input(kU64);
  return copy;
}

/// It changes no value, and does not fault.
Behaviour decode_prefetch(Decoder& d) {
  const bool tensor = d.take("tensor");
  Registers coordinates;
  d.take_any({"1d", "2d", "3d", "4d", "5d"});
  d.take("tile");
  d.choose({"L2"});
  d.address(d.space(), tensor ? &coordinates : nullptr);
  if (!tensor) d.input(kU32);
  if (d.take("L2::cache_hint")) d.input(kU64);
  return [](Warp&, Mask) {};
}

}  // namespace

Behaviour decode_bulk_copy(Decoder& d, bool reduces) {
  d.require_architecture(90);
  if (d.take("prefetch")) return decode_prefetch(d);
  if (d.take("commit_group")) {
    return [](Warp& warp, Mask lanes) {
      warp.bulk_reads.commit(lanes);
      warp.bulk_writes.commit(lanes);
    };
  }
  if (d.take("wait_group")) {
    return [only_reads = d.take("read"), allowed = d.immediate()](Warp& warp, Mask lanes) {
      warp.wait_for(warp.bulk_reads, lanes, allowed);
      if (!only_reads) warp.wait_for(warp.bulk_writes, lanes, allowed);
    };
  }
  return [copy = take_copy(d, reduces)](Warp& warp, Mask lanes) {
    ++warp.cluster->statistics.async_copies;
    for (const int lane : EachLane(lanes)) {
      const Plan plan = copy.coordinates.empty() ? plan_bytes(warp, lane, copy) : plan_box(warp, lane, copy);
      copy.loads ? run_load(warp, lane, copy, plan) : run_store(warp, lane, copy, plan);
    }
  };
}

}  // namespace tkw::sim
