#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "runtime/sim/machine/lanes.h"
#include "runtime/sim/ptx/syntax.h"

namespace tkw::sim {

struct Warp;

/// What an instruction does in the lanes whose guard holds, of which there is at least one.
using Behaviour = std::function<void(Warp&, Mask)>;

struct Instruction {
  /// How it bears on the registers that a `wgmma` owns.
  enum class Role : uint8_t { Ordinary, Move, Wgmma };

  Behaviour run;
  Register guard;
  Register members;  ///< If given, the lanes that must all be here before any runs it.
  Role role = Role::Ordinary;
  bool falls_through = true;
  uint32_t rank = 0;  ///< Of a warp's divergent paths the lowest ranked runs first, so that they meet again.
  std::vector<Register> reads;
  std::vector<Register> writes;
  std::vector<uint32_t> targets;
};

struct LiteralRow {
  uint32_t row;
  uint32_t value;
  bool shared_address = false;  ///< Each block adds its rank.
};

struct SpecialRow {
  uint32_t row;
  uint32_t (*value)(const Warp&, int lane);
};

/// Hardware keeps the first kilobyte of a block's shared memory for itself.
inline constexpr uint32_t kFirstSharedAddress = 1024;

/// As on hardware, every shared address holds its block's rank from this bit up, `shared::cta` ones included.
inline constexpr int kRankShift = 24;

/// An entry, decoded. Instructions and the entry's statements have the same indices.
struct Kernel {
  const Module* module = nullptr;
  const Entry* entry = nullptr;
  std::vector<Instruction> instructions;

  std::vector<std::string_view> row_names;
  std::vector<LiteralRow> literals;
  std::vector<SpecialRow> specials;

  std::vector<uint32_t> parameter_offsets;
  uint32_t parameter_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t dynamic_shared_address = kFirstSharedAddress;

  int most_registers = 0;  ///< The largest count of a `setmaxnreg`.
  bool uses_wgmma = false;
  int tensor_blocks = 0;              ///< The `cta_group` of its `tcgen05` instructions, if it has any.
  bool fences_tensor_memory = false;  ///< It has a `tcgen05.fence`.
  bool communicates = false;          ///< It has atomics or the like, so results may depend on the order of blocks.
};

/// The memory of a module's `.global` and `.const` variables, in the module's order.
struct ModuleData {
  std::vector<std::byte> storage;
  std::byte* base = nullptr;
  uint64_t bytes = 0;
  std::vector<uint64_t> offsets;
};

/// Sets every `rank`: a reverse postorder in which each loop is contiguous, and so comes before its exits.
void rank_instructions(std::vector<Instruction>& instructions);

}  // namespace tkw::sim
