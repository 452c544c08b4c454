#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/layout/layout.h"
#include "compiler/target/instruction.h"
#include "runtime/module/element.h"

namespace tkw {

inline constexpr int kLanes = 32;
inline constexpr int kGroupWaves = 4;  ///< In the wave group that issues a `wgmma` or changes its register count.
inline constexpr int kMaxWaves = 32;
inline constexpr int kVectorBytes = 16;  ///< The widest access of one thread.

/// A matrix instruction, for one type of operand.
struct MmaInstruction {
  MmaFamily family = MmaFamily::MmaSync;
  Element operand = Element::F16;
  int m = 0;
  int n_step = 0;  ///< N is any multiple of this up to `n_max`.
  int n_max = 0;
  int k = 0;
};

/// Operands of which each `block` along K share a scale.
struct ScaledFormat {
  Element operand;
  Element scale;  ///< Its sign, if it has one, must be clear.
  int block;
};

inline constexpr auto kScaledFormats = std::to_array<ScaledFormat>({
    {Element::E4M3, Element::E8M0, 32},
    {Element::E5M2, Element::E8M0, 32},
    {Element::E2M1, Element::E8M0, 32},
    {Element::E2M1, Element::E4M3, 16},
});

/// The scales that an instruction takes in one word.
inline constexpr int kScalesInWord = 4;

/// One GPU generation.
struct Target {
  std::string_view name;
  int capability = 0;  ///< As in 90 for 9.0.
  int ptx_version = 0;

  int shared_bytes = 0;            ///< That one block may have.
  int registers = 65536;           ///< In a multiprocessor.
  int thread_registers = 255;      ///< That one thread may have.
  int max_cluster = 1;             ///< Blocks.
  int tensor_columns = 0;          ///< Of tensor memory, in a multiprocessor.
  bool tma = false;                ///< With `stmatrix`, `elect` and blocking mbarrier waits.
  bool moves_registers = false;    ///< `setmaxnreg`.
  bool native_fp8 = false;         ///< Conversions.
  bool block_scales = false;       ///< Its best family multiplies each of `kScaledFormats`.
  bool overlaps_launches = false;  ///< `griddepcontrol`.
  /// Its `ptxas` starts all independent work as early as it can, even if the results then spill.
  bool hoards_registers = false;
  /// No card has run its protocols, so a launch takes it only if it is named, or the tuner has checked that very code.
  bool on_request = false;
  std::vector<MmaInstruction> instructions;  ///< The best first.

  /// Those of `instructions`, the best first.
  std::vector<MmaFamily> families() const;
  /// These give nothing if the target has no such instruction.
  const MmaInstruction* instruction(MmaFamily family, Element operand) const;
  const MmaInstruction* best_instruction(Element operand) const;
  const MmaInstruction* smallest_instruction(Element operand) const;
  /// What each thread can have in a block of `waves`.
  int registers_for(int waves) const;
  /// How many blocks that each take `bytes` of shared memory a multiprocessor holds.
  int blocks_in_shared(int bytes) const;
  /// The most that each of so many blocks can have.
  int shared_bytes_among(int blocks) const;
};

const Target* find_target(std::string_view name);
std::vector<std::string_view> target_names();
/// The best target whose PTX runs on a GPU of that capability, and that is not `on_request`; none before Ampere.
const Target* target_for(int major, int minor);

enum class Fragment : uint8_t { A, B, Accumulator };

/// The registers and lanes that hold one operand of one wave's share of an instruction. `rows` is the instruction's
/// M (N for B) and `columns` its K (N for the accumulator). The registers are in the instruction's order.
Layout fragment_layout(Fragment fragment, const MmaShape& shape, Element operand, DimId rows, DimId columns);

/// The rows of an instruction that one wave holds.
inline constexpr int kWaveRows = 16;

/// Tensor memory has a lane for each of so many rows, and is allocated in powers of two from so many columns.
inline constexpr int kTensorLanes = 128;
inline constexpr int kFewestTensorColumns = 32;

}  // namespace tkw
