#include "compiler/infer/registers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "compiler/infer/accesses.h"
#include "compiler/infer/passes.h"
#include "compiler/infer/products.h"
#include "compiler/ir/structure.h"
#include "compiler/support/arithmetic.h"
#include "compiler/support/limits.h"

namespace tkw::infer {
namespace {

/// For addresses, counters and the temporaries of one element.
constexpr int kWorkingRegisters = 22;
/// `mma.sync` also holds a step's fragments.
constexpr int kFragmentRegisters = 40;
constexpr int kLaggingRegisters = 72;
/// And throughout, the addresses that they are read from.
constexpr int kFragmentAddresses = 12;
/// Past this, the spilled code is too long to compile in reasonable time.
constexpr int kMostWithSpills = 1024;

/// The most registers that tiles take at once. Elementwise work, accesses and the start of a reduction go an element
/// at a time, so only what is live around the other operations counts.
class Pressure {
 public:
  /// Up to the end of `last`, if there is one.
  explicit Pressure(const Kernel& kernel, OpId last = {}) : kernel_(kernel), structure_(kernel), last_(last) {
    visit(kernel.body, {});
  }

  int peak = 0;
  int peak_with_loads = 0;  ///< If no load were put off until its use.
  std::set<ValueId> culprits;
  SourceLoc loc;

 private:
  void measure(const std::set<ValueId>& live, OpId id) {
    if (last_ && structure_.position(id) > structure_.last_position(last_)) return;
    const Op& op = kernel_[id];
    const bool fragments = op.code == Opcode::Mma && !is_group_product(op);
    int total = !fragments ? 0 : lags(op) ? kLaggingRegisters : kFragmentRegisters;
    for (const ValueId value : live) total += registers_of(kernel_, value);
    peak_with_loads = std::max(peak_with_loads, total);
    if (total <= peak || op.code == Opcode::Load || op.code == Opcode::SharedLoad) return;
    peak = total;
    culprits = live;
    loc = op.loc;
  }

  void visit(BlockId block, std::set<ValueId> live) {
    const std::vector<OpId>& ops = kernel_[block].ops;
    for (auto id = ops.rbegin(); id != ops.rend(); ++id) {
      const Op& op = kernel_[*id];
      const bool collective = op.code == Opcode::Reduce || op.code == Opcode::Partial || op.code == Opcode::Scan;
      const bool loads = op.code == Opcode::Load || op.code == Opcode::SharedLoad;
      if (collective || loads || op.code == Opcode::Mma || op.code == Opcode::Await || op.code == Opcode::Barrier)
        measure(live, *id);
      for (const ValueId result : op.results) live.erase(result);
      if (!op.regions.empty()) visit_regions(*id, live);
      // An `Await` without a result only names its product.
      const bool names_only = op.code == Opcode::Await && op.results.empty();
      live.insert(op.operands.begin() + (names_only ? 1 : 0), op.operands.end());
      if (op.code == Opcode::Yield || op.code == Opcode::Await) measure(live, *id);
    }
  }

  void visit_regions(OpId id, std::set<ValueId>& live) {
    const Op& op = kernel_[id];
    std::set<ValueId> used;
    for (const BlockId region : op.regions) {
      walk(kernel_, region, [&](OpId inner) {
        for (const ValueId operand : kernel_[inner].operands) {
          if (!structure_.defined_inside(operand, id)) used.insert(operand);
        }
      });
    }
    // A loop needs what it uses from outside again at its next step.
    if (is_loop(op.code)) live.insert(used.begin(), used.end());
    for (const BlockId region : op.regions) visit(region, live);
    live.insert(used.begin(), used.end());
  }

  const Kernel& kernel_;
  Structure structure_;
  OpId last_;
};

/// With a producer, wave groups can trade registers: it keeps the fewest that its copies need.
void divide_registers(Team& team, const Kernel& kernel, const Target& target, int needed) {
  const int waves = team.block_waves();
  team.registers = target.registers_for(team.together * waves);
  if (team.producer_waves == 0 || !target.moves_registers || team.waves % kGroupWaves != 0) return;
  const bool by_threads =
      std::ranges::any_of(kernel.channels, [](const Channel& channel) { return channel.tma_bytes == 0; });
  const int each = team.registers;
  for (const int producer : by_threads ? std::vector{56, 40} : std::vector{40, 24}) {
    const int consumer = ((each * waves) - (producer * team.producer_waves)) / (team.waves * team.crews) / 8 * 8;
    if (consumer > target.thread_registers || consumer <= team.registers) continue;
    team.producer_registers = producer;
    team.registers = consumer;
    if (consumer >= needed + kWorkingRegisters) break;
  }
}

/// A lone wave group idles between its products, so a second block should fit beside it if shared memory allows.
/// Left alone, `ptxas` may give the producer's waves so many registers that it does not.
void pair_blocks(Team& team, const Kernel& kernel, const Target& target, int needed) {
  if (team.producer_waves == 0 || team.waves * team.crews != kGroupWaves ||
      target.blocks_in_shared(team.shared_bytes) < 2)
    return;
  Team pair = team;
  pair.together = 2;
  divide_registers(pair, kernel, target, needed);
  if (pair.producer_registers > 0 && pair.registers >= needed + kWorkingRegisters) team = pair;
}

/// A block loads nothing while it reduces, so others must. Left alone, `ptxas` spends a few registers too many for a
/// third to fit. Two are enough if a ring loads meanwhile.
void share_multiprocessor(Team& team, const Target& target, bool loads_ahead, int needed) {
  constexpr int kEnoughBlocks = 3;
  constexpr int kEnoughWaves = 24;
  for (int blocks = 2; blocks <= kEnoughBlocks || blocks * team.waves <= kEnoughWaves; ++blocks) {
    const int each = target.registers_for(blocks * team.waves);
    if (blocks * team.waves > kMaxWaves || each < needed) return;
    team.registers = each;
    if (loads_ahead) return;
  }
}

[[noreturn]] void refuse_registers(const Kernel& kernel, const Pressure& pressure, int needed) {
  constexpr size_t kListed = 4;
  std::multimap<int, ValueId, std::greater<>> by_size;
  for (const ValueId value : pressure.culprits) by_size.emplace(registers_of(kernel, value), value);
  std::vector<std::string> largest;
  for (const auto& [count, value] : by_size) {
    if (count > 0 && largest.size() < kListed)
      largest.push_back(fmt::format("{} takes {}", describe(kernel, value), count));
  }
  throw Refusal(Diag::RegistersExceeded, pressure.loc.file ? pressure.loc : kernel.loc,
                fmt::format("each of {} threads would need {} registers here, but can have {}: {}",
                            kernel.team.waves * kLanes, needed, kernel.team.registers, fmt::join(largest, ", ")),
                "choose smaller tiles");
}

/// A thread has an instruction for each element that it holds, and LLVM's time and memory grow with those.
void check_length(const Kernel& kernel) {
  int64_t instructions = 0;
  walk(kernel, kernel.body, [&](OpId id) {
    for (const ValueId result : kernel[id].results) instructions += kernel[result].layout.size(Axis::Register);
  });
  if (instructions <= limits::kInstructions) return;
  throw Refusal(Diag::LimitExceeded, kernel.loc,
                fmt::format("the code of `{}` would have about {} instructions, and the most is {}", kernel.name,
                            instructions, limits::kInstructions),
                "choose smaller tiles, or repeat work with `for` or `while`");
}

}  // namespace

int registers_of(const Kernel& kernel, ValueId id) {
  const Value& value = kernel[id];
  if (value.home != Home::Registers && value.home != Home::InFlight) return 0;
  const Op* source = &kernel.def(id);
  if (source->code == Opcode::Loop) {
    const std::vector<ValueId>& arguments = kernel[source->regions[0]].arguments;
    const auto place = std::ranges::find(arguments, id) - arguments.begin();
    if (place < std::ssize(arguments))
      source = &kernel.def(kernel[kernel[source->regions[0]].ops.back()].operands[place - 1]);
  }
  const int64_t distinct = value.layout.size(Axis::Register) / copies_per_element(*source);
  return static_cast<int>(ceil_div(distinct * shared_bytes_of(value.type.element), 4));
}

int spare_registers(const Kernel& kernel, const Target& target, OpId op) {
  const Pressure pressure(kernel, op);
  Team team = kernel.team;
  divide_registers(team, kernel, target, 0);
  return team.registers - pressure.peak_with_loads - kWorkingRegisters;
}

void registers(Kernel& kernel, Context& context) {
  Pressure pressure(kernel);
  bool has_products = false;
  bool has_fragments = false;
  bool crosses_waves = false;
  // A tile that streams through a thread still costs it an instruction for each element.
  walk(kernel, kernel.body, [&](OpId id) {
    const Op& op = kernel[id];
    has_products = has_products || op.code == Opcode::Mma;
    has_fragments = has_fragments || (op.code == Opcode::Mma && !is_group_product(op));
    crosses_waves = crosses_waves || op.code == Opcode::Partial;
    const int elements = op.code == Opcode::CopyIn ? 0 : op.attributes.layout.size(Axis::Register);
    if (elements <= kMostWithSpills) return;
    throw Refusal(Diag::RegistersExceeded, op.loc,
                  fmt::format("each of {} threads would handle {} elements of this tile, and the most is {}",
                              kernel.team.waves * kLanes, elements, kMostWithSpills),
                  "choose smaller tiles");
  });
  kernel.team.tile_registers = pressure.peak;
  const int needed = pressure.peak + kWorkingRegisters + (has_fragments ? kFragmentAddresses : 0);
  divide_registers(kernel.team, kernel, context.target, needed);
  if (needed > (context.last_resort ? kMostWithSpills : kernel.team.registers))
    refuse_registers(kernel, pressure, needed);
  check_length(kernel);
  pair_blocks(kernel.team, kernel, context.target, needed);
  const bool loads_ahead = std::ranges::any_of(kernel.channels, [](const Channel& ring) { return ring.depth > 1; });
  if (crosses_waves && !has_products && kernel.team.producer_waves == 0) {
    share_multiprocessor(kernel.team, context.target, loads_ahead,
                         std::max(needed, pressure.peak_with_loads - kWorkingRegisters));
  }
}

}  // namespace tkw::infer
