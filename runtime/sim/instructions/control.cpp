#include <algorithm>

#include "runtime/sim/instructions/families.h"
#include "runtime/sim/machine/cluster.h"
#include "runtime/sim/machine/report.h"

namespace tkw::sim {
namespace {

Behaviour decode_bra(Decoder& d) {
  const bool uniform = d.take("uni");
  d.instruction().falls_through = false;
  return [uniform, target = d.targets().front()](Warp& warp, Mask lanes) {
    if (uniform && lanes != warp.active.lanes)
      fail(warp, lanes, FaultKind::Illegal, "only some lanes take a uniform branch");
    warp.jump(lanes, target);
  };
}

Behaviour decode_brx(Decoder& d) {
  d.choose({"idx"});
  d.take("uni");
  d.instruction().falls_through = false;
  const Register index = d.input(kU32);
  return [index, targets = d.targets()](Warp& warp, Mask lanes) {
    for (const int lane : EachLane(lanes)) {
      const uint64_t choice = warp.get(index, lane);
      if (choice >= targets.size()) {
        fail(warp, lane_bit(lane), FaultKind::Illegal, text("branch {} of a table of {}", choice, targets.size()));
      }
      warp.jump(lane_bit(lane), targets[choice]);
    }
  };
}

Behaviour decode_exit(Decoder& d) {
  d.take("uni");
  d.instruction().falls_through = false;
  return [](Warp& warp, Mask lanes) { warp.exit(lanes); };
}

Behaviour decode_trap(Decoder& d) {
  d.instruction().falls_through = false;
  return [](Warp& warp, Mask lanes) { fail(warp, lanes, FaultKind::Trap, "the kernel aborted"); };
}

/// Any time is a valid length for a sleep.
Behaviour decode_nanosleep(Decoder& d) {
  d.input(d.type());
  return [](Warp&, Mask) {};
}

/// Only a profiler sees it.
Behaviour decode_pmevent(Decoder& d) {
  d.immediate();
  return [](Warp&, Mask) {};
}

/// Launches run one after another, so the grids that this one depends on have always ended.
Behaviour decode_griddepcontrol(Decoder& d) {
  d.require_architecture(90);
  return [waits = d.choose({"wait", "launch_dependents"}) == 0](Warp& warp, Mask) { warp.follows |= waits; };
}

Behaviour decode_setmaxnreg(Decoder& d) {
  d.require(d.kernel().module->specific, "it needs a target such as sm_90a");
  const bool grows = d.choose({"inc", "dec"}) == 0;
  d.choose({"sync"});
  d.choose({"aligned"});
  d.type();
  d.converge_warp();
  const int64_t count = d.immediate();
  d.require(count >= 24 && count <= 256 && count % 8 == 0, "the count must be a multiple of 8 from 24 to 256");
  d.kernel().most_registers = std::max(d.kernel().most_registers, static_cast<int>(count));
  return [grows, count = static_cast<int>(count)](Warp& warp, Mask lanes) {
    const int more = count - warp.register_count;
    if (grows ? more < 0 : more > 0) {
      fail(warp, lanes, FaultKind::Illegal,
           text("cannot {} from {} registers to {}", grows ? "grow" : "shrink", warp.register_count, count));
    }
    int& free = warp.block->free_registers;
    if (more > free) {
      return warp.cluster->block(warp,
                                 [&] { return text("{} more registers, when the block has {} to spare", more, free); });
    }
    free -= more;
    warp.register_count = count;
    warp.cluster->wake();
  };
}

constexpr Opcode kOpcodes[] = {
    {"bra", decode_bra},
    {"brx", decode_brx},
    {"ret", decode_exit},
    {"exit", decode_exit},
    {"trap", decode_trap},
    {"call", decode_call},
    {"nanosleep", decode_nanosleep},
    {"pmevent", decode_pmevent},
    {"griddepcontrol", decode_griddepcontrol},
    {"setmaxnreg", decode_setmaxnreg},
};

}  // namespace

std::span<const Opcode> control_opcodes() { return kOpcodes; }

}  // namespace tkw::sim
