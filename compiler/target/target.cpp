#include "compiler/target/target.h"

#include <algorithm>

#include "compiler/support/arithmetic.h"

namespace tkw {
namespace {

/// Of shared memory, for each block.
constexpr int kReservedBytes = 1024;

/// Every instruction of a family takes 32 bytes of K.
std::vector<MmaInstruction> family(MmaFamily kind, std::initializer_list<Element> operands,
                                   std::vector<MmaInstruction> then = {}) {
  std::vector<MmaInstruction> instructions;
  for (const Element operand : operands) {
    const int k = 256 / bits_of(operand);
    if (kind == MmaFamily::MmaSync) {
      instructions.push_back({kind, operand, 16, 8, 8, k});
    } else if (kind == MmaFamily::Tcgen05) {
      for (const int m : {kTensorLanes, kTensorLanes / 2}) instructions.push_back({kind, operand, m, 16, 256, k});
    } else {
      instructions.push_back({kind, operand, 64, is_integer(operand) ? 16 : 8, 256, k});
    }
  }
  instructions.insert(instructions.end(), then.begin(), then.end());
  return instructions;
}

const std::vector<Target>& targets() {
  using enum Element;
  static const std::vector<Target> table = [] {
    const auto ampere = family(MmaFamily::MmaSync, {F16, BF16, TF32, I8, U8});
    const auto ada = family(MmaFamily::MmaSync, {E4M3, E5M2}, ampere);
    const auto hopper = family(MmaFamily::Wgmma, {F16, BF16, TF32, I8, U8, E4M3, E5M2}, ada);
    const auto blackwell = family(MmaFamily::Tcgen05, {F16, BF16, TF32, I8, U8, E4M3, E5M2, E2M1}, ada);
    const auto geforce = family(MmaFamily::MmaSync, {E2M1}, ada);
    return std::vector<Target>{
        {.name = "sm_80", .capability = 80, .ptx_version = 84, .shared_bytes = 166912, .instructions = ampere},
        {.name = "sm_86", .capability = 86, .ptx_version = 84, .shared_bytes = 101376, .instructions = ampere},
        {.name = "sm_89",
         .capability = 89,
         .ptx_version = 84,
         .shared_bytes = 101376,
         .native_fp8 = true,
         .instructions = ada},
        {.name = "sm_90",
         .capability = 90,
         .ptx_version = 84,
         .shared_bytes = 232448,
         .max_cluster = 8,
         .tma = true,
         .native_fp8 = true,
         .overlaps_launches = true,
         .instructions = ada},
        {.name = "sm_90a",
         .capability = 90,
         .ptx_version = 84,
         .shared_bytes = 232448,
         .max_cluster = 8,
         .tma = true,
         .moves_registers = true,
         .native_fp8 = true,
         .overlaps_launches = true,
         .instructions = hopper},
        {.name = "sm_100",
         .capability = 100,
         .ptx_version = 87,
         .shared_bytes = 232448,
         .max_cluster = 8,
         .tma = true,
         .native_fp8 = true,
         .overlaps_launches = true,
         .hoards_registers = true,
         .instructions = ada},
        {.name = "sm_100a",
         .capability = 100,
         .ptx_version = 87,
         .shared_bytes = 232448,
         .max_cluster = 8,
         .tensor_columns = 512,
         .tma = true,
         .moves_registers = true,
         .native_fp8 = true,
         .block_scales = true,
         .overlaps_launches = true,
         .hoards_registers = true,
         .on_request = true,
         .instructions = blackwell},
        // These have clusters, but multicast there is said to be slow.
        {.name = "sm_120",
         .capability = 120,
         .ptx_version = 87,
         .shared_bytes = 101376,
         .tma = true,
         .native_fp8 = true,
         .overlaps_launches = true,
         .hoards_registers = true,
         .instructions = ada},
        {.name = "sm_120a",
         .capability = 120,
         .ptx_version = 87,
         .shared_bytes = 101376,
         .tma = true,
         .moves_registers = true,
         .native_fp8 = true,
         .block_scales = true,
         .overlaps_launches = true,
         .hoards_registers = true,
         .instructions = geforce},
    };
  }();
  return table;
}

}  // namespace

const MmaInstruction* Target::instruction(MmaFamily family, Element operand) const {
  const auto found = std::ranges::find_if(
      instructions, [&](const MmaInstruction& entry) { return entry.family == family && entry.operand == operand; });
  return found == instructions.end() ? nullptr : &*found;
}

std::vector<MmaFamily> Target::families() const {
  std::vector<MmaFamily> all;
  for (const MmaInstruction& entry : instructions) {
    if (std::ranges::count(all, entry.family) == 0) all.push_back(entry.family);
  }
  return all;
}

const MmaInstruction* Target::best_instruction(Element operand) const {
  const auto found = std::ranges::find(instructions, operand, &MmaInstruction::operand);
  return found == instructions.end() ? nullptr : &*found;
}

const MmaInstruction* Target::smallest_instruction(Element operand) const {
  return instruction(instructions.back().family, operand);
}

int Target::registers_for(int waves) const {
  // Each quarter of a multiprocessor has its own register file, and hands registers out in eights.
  const auto each = static_cast<int>(registers / (round_up(waves, 4) * kLanes));
  return std::min(thread_registers, each / 8 * 8);
}

int Target::blocks_in_shared(int bytes) const { return (shared_bytes + kReservedBytes) / (bytes + kReservedBytes); }

int Target::shared_bytes_among(int blocks) const { return ((shared_bytes + kReservedBytes) / blocks) - kReservedBytes; }

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, &Target::name);
  return found == targets().end() ? nullptr : &*found;
}

std::vector<std::string_view> target_names() {
  std::vector<std::string_view> names;
  for (const Target& target : targets()) names.push_back(target.name);
  return names;
}

const Target* target_for(int major, int minor) {
  const int capability = (10 * major) + minor;
  if (capability < 80) return nullptr;
  const Target* exact = nullptr;
  for (const Target& target : targets()) {
    if (target.capability == capability && !target.on_request) exact = &target;
  }
  if (exact != nullptr) return exact;
  // An unknown card gets the portable code of its own generation, or else code for the least shared memory.
  return find_target(capability < 89 ? "sm_86" : major == 10 ? "sm_100" : capability > 120 ? "sm_120" : "sm_89");
}

Layout fragment_layout(Fragment fragment, const MmaShape& shape, Element operand, DimId rows, DimId columns) {
  const int run = fragment == Fragment::Accumulator ? 2 : 32 / bits_of(operand);
  const int width = fragment == Fragment::Accumulator ? shape.n : shape.k;
  Layout layout;
  layout[Axis::Lane] = {{columns, 4, run}, {rows, 8, 1}};
  std::vector<Factor>& registers = layout[Axis::Register];
  registers = {{columns, run, 1}, {rows, fragment == Fragment::B ? 1 : 2, 8}, {columns, width / (4 * run), 4 * run}};
  std::erase_if(registers, [](const Factor& factor) { return factor.size == 1; });
  return layout;
}

}  // namespace tkw
