// The `tcgen05` instructions other than the product: allocation, loads and stores, copies, and their ordering.
#include "runtime/sim/instructions/families.h"
#include "runtime/sim/instructions/shared_matrix.h"
#include "runtime/sim/machine/mbarrier.h"
#include "runtime/sim/machine/memory.h"
#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

using By = TensorMemory::By;

/// Takes `.cta_group`, which is the same throughout a kernel.
int take_group(Decoder& d) {
  const int blocks = 1 + static_cast<int>(d.choose({"cta_group::1", "cta_group::2"}));
  const int before = std::exchange(d.kernel().tensor_blocks, blocks);
  d.require(before == 0 || before == blocks, "the kernel's other instructions have another .cta_group");
  return blocks;
}

void take_whole_warp(Decoder& d) {
  d.choose({"sync"});
  d.choose({"aligned"});
  d.converge_warp();
}

Behaviour decode_alloc(Decoder& d) {
  const int blocks = take_group(d);
  take_whole_warp(d);
  d.choose({"b32"});
  const Address address = d.address(d.space());
  return [=, count = d.input(kU32)](Warp& warp, Mask lanes) {
    for (const Block& block : warp.cluster->group_of(warp, blocks)) check_started(warp, lanes, block);
    const auto columns = static_cast<int>(warp.uniform(count, lanes));
    const std::optional<int> first = warp.block->tensor_memory.allocate(warp, columns);
    if (!first) return warp.cluster->block(warp, [&] { return text("{} free columns of tensor memory", columns); });
    const auto bytes = std::bit_cast<std::array<std::byte, 4>>(*first);
    const Location to = locate(warp, 0, address.space, warp.uniform(address.base, lanes) + address.offset, 4);
    Access access = warp.access(lanes, Use::Write);
    access.async_proxy = true;
    store(warp, access, to, bytes.data(), 4);
    to.block->granules[to.address / kGranuleBytes].allocation = 0xf << to.address % kGranuleBytes;
  };
}

Behaviour decode_dealloc(Decoder& d) {
  take_group(d);
  take_whole_warp(d);
  d.choose({"b32"});
  const Register address = d.input(kU32);
  return [=, count = d.input(kU32)](Warp& warp, Mask lanes) {
    warp.block->tensor_memory.free(warp, static_cast<int>(warp.uniform(address, lanes)),
                                   static_cast<int>(warp.uniform(count, lanes)));
    warp.cluster->wake();
  };
}

/// Which cell each register of each thread stands for.
struct Shape {
  std::string_view name;
  int lanes;
  int registers;  ///< These two for each repeat.
  int columns;
  std::pair<int, int> (*place)(int thread, int index);  ///< The lane and the column.
};

constexpr Shape kShapes[] = {
    {"32x32b", 32, 1, 1, [](int thread, int i) { return std::pair(thread, i); }},
    {"16x32bx2", 16, 1, 1, [](int thread, int i) { return std::pair(thread % 16, i); }},
    {"16x64b", 16, 1, 2,
     [](int thread, int i) { return std::pair(thread / 4 + 8 * (thread % 2), 2 * i + thread / 2 % 2); }},
    {"16x128b", 16, 2, 4,
     [](int thread, int i) { return std::pair(thread / 4 + 8 * (i % 2), 4 * (i / 2) + thread % 4); }},
    {"16x256b", 16, 4, 8,
     [](int thread, int i) { return std::pair(thread / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (thread % 4) + i % 2); }},
};

struct Transfer {
  bool loads = false;
  const Shape* shape = nullptr;
  int repeats = 1;
  Registers registers;
  Address address;
  int second_half = 0;  ///< The columns further on that the upper 16 threads take.
};

void transfer(Warp& warp, const Transfer& how) {
  const Shape& shape = *how.shape;
  const Cells cells = cells_at(warp.uniform(how.address.base, kAllLanes) + how.address.offset, shape.lanes,
                               shape.columns * how.repeats);
  const int own = kLanes * (warp.index % Warpgroup::kWarps);
  if (cells.lane < own || cells.lane + cells.lanes > own + kLanes) {
    fail(warp, kAllLanes, FaultKind::Illegal,
         text("warp {} reaches only lanes {} to {} of tensor memory, not {} to {}", warp.index, own, own + kLanes - 1,
              cells.lane, cells.lane + cells.lanes - 1));
  }
  const Access access =
      warp.access(how.loads ? warp.tensor_loads : warp.tensor_stores, kAllLanes, how.loads ? Use::Read : Use::Write);
  TensorMemory& memory = warp.block->tensor_memory;
  memory.claim(warp, access, By::Threads, cells);
  if (how.second_half != 0)
    memory.claim(warp, access, By::Threads, {cells.lane, cells.lanes, cells.column + how.second_half, cells.columns});
  for (size_t i = 0; i < how.registers.size(); ++i) {
    Row& row = warp.rows[how.registers[i].row];
    for (int thread = 0; thread < kLanes; ++thread) {
      const auto [lane, column] = shape.place(thread, static_cast<int>(i));
      uint32_t& cell = memory.lane(cells.lane + lane)[cells.column + column + (thread / 16 * how.second_half)];
      how.loads ? row[thread] = cell : cell = row[thread];
    }
  }
}

Behaviour decode_transfer(Decoder& d, bool loads) {
  take_whole_warp(d);
  d.choose({"b32"});
  Transfer how{.loads = loads,
               .shape = &kShapes[d.choose({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"})],
               .repeats = 1 << d.choose({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"})};
  const int count = how.repeats * how.shape->registers;
  d.require(count <= 128, "it moves at most 128 registers");
  if (loads) how.registers = d.outputs(kU32, count);
  how.address = d.address(Space::Shared);
  if (how.shape->name.ends_with("x2")) {
    const int64_t offset = d.immediate();
    d.require(offset >= 0 && offset < kTensorColumns, "the offset of its second half is out of range");
    how.second_half = static_cast<int>(offset);
  }
  if (!loads) how.registers = d.inputs(kU32, count);
  return [how](Warp& warp, Mask) { transfer(warp, how); };
}

/// Each row of a K-major matrix goes to a lane. One of 32 rows goes to all four quarters.
Behaviour decode_copy(Decoder& d) {
  const int blocks = take_group(d);
  const size_t shape = d.choose({"128x256b", "128x128b", "32x128b"});
  if (shape == 2) d.choose({"warpx4"});
  const Address address = d.address(Space::Shared);
  return [=, descriptor = d.input(kU64), rows = shape == 2 ? kLanes : kTensorLanes, pieces = shape == 0 ? 2 : 1](
             Warp& warp, Mask lanes) {
    for (const int thread : EachLane(lanes)) {
      const SharedMatrix matrix = shared_matrix(warp, lane_bit(thread), warp.get(descriptor, thread));
      const Cells cells = cells_at(address.in(warp, thread), kTensorLanes, 4 * pieces);
      const Access reading = warp.access(warp.tensor_products, lane_bit(thread), Use::Read);
      for (Block& block : warp.cluster->group_of(warp, blocks)) {
        visit(warp, reading, block);
        block.tensor_memory.claim(warp, warp.access(warp.tensor_products, lane_bit(thread), Use::Write), By::Copy,
                                  cells);
        for (int lane = 0; lane < kTensorLanes; ++lane) {
          for (int piece = 0; piece < pieces; ++piece) {
            load(warp, reading, {Space::Shared, matrix.along_k(lane % rows, piece), &block},
                 reinterpret_cast<std::byte*>(block.tensor_memory.lane(lane) + cells.column + (4 * piece)),
                 kGranuleBytes);
          }
        }
      }
    }
  };
}

/// Marks for other threads the loads and stores that the warp has waited for, and the products that it has issued.
void fence_before_sync(Warp& warp, Mask lanes) {
  for (const Engine* engine : {&warp.tensor_loads, &warp.tensor_stores}) {
    if (engine->agent != kNoAgent) warp.clock.tensor_fenced.join(engine->agent, warp.clock.seen[engine->agent]);
  }
  if (Engine& products = warp.tensor_products; products.agent != kNoAgent)
    warp.clock.tensor_fenced.join(products.agent, {products.epoch++, lanes});
}

/// Arrives some time later, and vouches for the thread's products and copies so far.
void commit(Warp& warp, int lane, Location location, Mask ranks) {
  const Access products = warp.access(warp.tensor_products, lane_bit(lane), Use::StrongWrite);
  fence_before_sync(warp, lane_bit(lane));
  Clock known = warp.clock;
  known.seen.join(products.agent, products.stamp);
  for (const int rank : EachLane(ranks)) {
    location.block = &warp.cluster->blocks[rank];
    Mbarrier& barrier = find_mbarrier(warp, lane_bit(lane), location);
    visit(warp, products, *location.block);
    const auto completion = [&warp, &barrier, products, known] {
      barrier.arriving.join(known);
      arrive(warp, products, barrier, 1);
    };
    warp.last_commit = warp.cluster->defer(completion, warp.last_commit);
  }
}

Behaviour decode_commit(Decoder& d) {
  take_group(d);
  d.choose({"mbarrier::arrive::one"});
  d.choose({"b64"});
  const Address address = d.address(d.space());
  const Register multicast = d.take("multicast::cluster") ? d.input(kU16) : Register();
  return [=](Warp& warp, Mask lanes) {
    for (const int lane : EachLane(lanes)) {
      const Location location = locate(warp, lane, address.space, address.in(warp, lane), 8);
      commit(warp, lane, location, multicast ? multicast_ranks(warp, lane, multicast) : lane_bit(location.block->rank));
    }
  };
}

Behaviour decode_tcgen05(Decoder& d) {
  d.require(d.kernel().module->architecture == 100 && d.kernel().module->specific, "it needs sm_100a");
  if (d.take("mma")) return decode_tensor_product(d, take_group(d));
  if (d.take("ld")) return decode_transfer(d, true);
  if (d.take("st")) return decode_transfer(d, false);
  if (d.take("cp")) return decode_copy(d);
  if (d.take("commit")) return decode_commit(d);
  if (d.take("alloc")) return decode_alloc(d);
  if (d.take("dealloc")) return decode_dealloc(d);
  if (d.take("relinquish_alloc_permit")) {
    take_group(d);
    take_whole_warp(d);
    return [](Warp& warp, Mask) { warp.block->tensor_memory.relinquish(); };
  }
  if (const std::string_view wait = d.take_any({"wait::ld", "wait::st"}); !wait.empty()) {
    take_whole_warp(d);
    return [engine = wait == "wait::ld" ? &Warp::tensor_loads : &Warp::tensor_stores](Warp& warp, Mask lanes) {
      (warp.*engine).commit(lanes);
      warp.wait_for(warp.*engine, lanes, 0);
    };
  }
  d.kernel().fences_tensor_memory = true;
  if (d.choose({"fence::before_thread_sync", "fence::after_thread_sync"}) == 0) return fence_before_sync;
  return [](Warp& warp, Mask) { warp.tensor_view.join(warp.clock.tensor_fenced); };
}

constexpr Opcode kOpcodes[] = {{"tcgen05", decode_tcgen05}};

}  // namespace

std::span<const Opcode> tensor_memory_opcodes() { return kOpcodes; }

}  // namespace tkw::sim
