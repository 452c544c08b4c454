#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op.h"
#include "runtime/module/manifest.h"

namespace tkw::ir {

// Formulas here name dimensions, parameters and symbols by the indices of their ids. A twin or a ragged dimension's
// `Formula::Kind::Extent` is the extent of its original or its limit.

/// Sema leaves the rest of `DimSet::kCapacity` to inference.
inline constexpr int kMaxDeclaredDims = 40;

struct Dim {
  std::string name;
  SourceLoc loc;
  std::optional<Formula> extent;  ///< From `dim` or `-D`. For a ragged dimension, the limit.
  bool ragged = false;
  DimId twin_of;  ///< The original, itself no twin. A twin has no constraint of its own.

  bool split = false;  ///< By `workgroup`, one position each unless one of the next two says otherwise.
  std::optional<Formula> split_by;
  std::optional<Formula> split_into;
  bool stepped = false;  ///< By `tile`, one position a step unless `step_by` says otherwise.
  std::optional<Formula> step_by;
  std::optional<Formula> wave_by;
  /// From a `tile` with no `for`. The body takes the dimension whole, and `derive` writes loops with this step.
  std::optional<Formula> derived_step;
  bool invariant = false;  ///< The bits at a position depend neither on the extent nor on the other positions.

  int size = 0;    ///< From `bind` on: the positions in a tile. 0 if no tile has this dimension.
  int padded = 0;  ///< From `pad` on: the coordinates that a tile's layout covers.
};

struct Param {
  Parameter declared;
  SourceLoc loc;
};

struct Symbol {
  std::string name;
  SourceLoc loc;
  std::vector<int64_t> domain;  ///< In the order written. `-D` leaves one value.
  bool unproved = false;  ///< There is no proof that every value gives the same results, so no model may choose it.
};

struct Condition {
  Formula formula;
  SourceLoc loc;
};

/// One line of a `schedule` block.
struct Directive {
  enum class Kind : uint8_t {
    Waves,        ///< `amount`
    Wave,         ///< `names[0]`, and `sizes` along `dims`
    Place,        ///< `names[0]`; `word` is "registers" or "shared"
    Copy,         ///< `names[0]`; `word` is "tma", "cp_async" or "load"
    Vector,       ///< `names[0]`, `amount`
    Instruction,  ///< `names[0]`; `word` is the instruction as written
    Stages,       ///< `dims[0]`, `amount`
    Producer,     ///< `word` is "on" or "off"
    Delay,        ///< `names[0]`, `amount`
    Order,        ///< `names`
    Pingpong,     ///< `dims[0]`, or `word` is "tiles" or "off"
    Unroll,       ///< `dims[0]`, `amount`
    Cluster,      ///< `dims[0]`, `amount`
    Grid,         ///< `word` is "persistent" or "plain"; or "joined", for a stage of a joined launch
    Raster,       ///< `dims[0]`, and `amount` or the `word` "reversed"
    Accumulate,   ///< `names[0]`; `word` is "fast"
    Choose,       ///< `word` is a `tune` symbol or the key of a pass's choice; `amount`. Only the solver sees it.
  };

  Kind kind = Kind::Waves;
  SourceLoc loc;
  std::string target;  ///< The only target that it applies to, if any.
  std::vector<std::string> names;
  std::vector<DimId> dims;
  std::vector<Formula> sizes;
  std::optional<Formula> amount;
  std::string word;
};

/// A piece of shared memory.
struct Buffer {
  std::string name;
  int bytes = 0;
  int alignment = 16;
  int offset = -1;  ///< From `allocate` on.
};

/// A ring of `depth` slots that carries tiles to their uses, first in, first out.
struct Channel {
  /// Who fills a slot, and who reads it.
  enum class Route : uint8_t {
    Inward,        ///< Copies from global memory, for the waves that compute.
    Across,        ///< Those waves, for each other.
    Outward,       ///< Those waves, for every role.
    ToProducts,    ///< Those waves, for products in tensor memory: an operand there, or with no columns just a signal.
    FromProducts,  ///< Those products, for those waves.
  };

  Route route = Route::Inward;
  int depth = 1;
  std::vector<BufferId> tiles;    ///< Each holds one tile of every slot.
  BufferId barriers;              ///< A full and an empty mbarrier for each slot.
  int tma_bytes = 0;              ///< What TMA or remote stores deliver to a slot; 0 if its own threads fill it.
  bool multicast = false;         ///< A slot is free once the whole cluster has released it.
  bool warms = false;             ///< The L2 cache is asked for a slot's tiles before the wait for the slot.
  bool read_by_products = false;  ///< A slot is free once the products in tensor memory that read it have ended,
  bool only_by_products = false;  ///< and unless this is set, the waves have released it.
  int first_column = 0;           ///< Of tensor memory, if its slots are there,
  int columns = 0;                ///< with so many each.
};

inline bool is_copied_by_threads(const Channel& channel) {
  return channel.route == Channel::Route::Inward && channel.tma_bytes == 0;
}

/// The threads that run a kernel.
struct Team {
  int waves = 0;            ///< That compute for one workgroup, in each block.
  int consumer_groups = 1;  ///< How many such sets of waves a block has. They take workgroups in turn.
  int producer_waves = 0;   ///< That only load. They follow the others.
  int producers = 1;        ///< The roles that share those waves equally.
  bool has_issuer = false;  ///< The last of those roles loads nothing, and issues the products.
  int packed = 1;           ///< The workgroups that run side by side in a block. If several, each has one wave.
  int blocks = 1;           ///< That one workgroup spreads over.
  int neighbours = 1;       ///< The most workgroups in a cluster.
  bool paired = false;      ///< Two neighbours issue each product together, and each holds half of its B.
  bool persistent = false;
  int registers = 0;  ///< For each thread that computes.
  int producer_registers = 0;
  int together = 1;  ///< The blocks that those two leave room for on a multiprocessor.
  int shared_bytes = 0;
  int tensor_columns = 0;
  BufferId tensor_address;              ///< Where the block learns which columns it has been given.
  std::optional<Formula> clusters;      ///< How many the work needs.
  std::optional<Formula> cluster_size;  ///< In blocks.

  // For reports: what passes found, or built into the body.
  int tile_registers = 0;  ///< The most that live tiles take in a thread.
  DimId clustered;         ///< Neighbours along this form the clusters.
  DimId banded;            ///< Workgroups start in bands of `band` tiles along this,
  int band = 0;
  std::vector<DimId> reversed;  ///< and from the far end of these.

  /// Of the role that copies into a channel.
  int filling_waves() const { return producer_waves > 0 ? producer_waves / producers : waves; }
  int block_waves() const { return (waves * consumer_groups * packed) + producer_waves; }
};

/// How far a kernel has come, which is all that is needed to take it up again from its printed form.
struct Progress {
  std::string after;  ///< The last pass that ran, if any.
  Phase phase = Phase::Checked;
  int variant = 0;  ///< Passes have relied on the facts of this one, among those that are compiled ahead of time.
};

/// One kernel, at any point between sema and lowering. A copy is deep.
struct Kernel {
  std::string name;
  SourceLoc loc;
  Table<ParamId, Param> params;
  Table<DimId, Dim> dims;
  Table<SymbolId, Symbol> symbols;
  std::vector<DimId> grid;  ///< The dimensions that workgroups split, fastest first.
  std::vector<Condition> requirements;
  std::vector<Condition> assumptions;
  std::vector<Directive> schedule;

  Table<BufferId, Buffer> buffers;
  Table<ChannelId, Channel> channels;
  std::vector<Formula> arguments;  ///< What the host computes for the body.
  Team team;
  Progress progress;

  // These three also hold what passes have dropped. Only what `body` reaches counts.
  Table<ValueId, Value> values;
  Table<OpId, Op> ops;
  Table<BlockId, Block> blocks;
  BlockId body = blocks.add({});

  Value& operator[](ValueId id) { return values[id]; }
  const Value& operator[](ValueId id) const { return values[id]; }
  Op& operator[](OpId id) { return ops[id]; }
  const Op& operator[](OpId id) const { return ops[id]; }
  Block& operator[](BlockId id) { return blocks[id]; }
  const Block& operator[](BlockId id) const { return blocks[id]; }
  Dim& operator[](DimId id) { return dims[id]; }
  const Dim& operator[](DimId id) const { return dims[id]; }
  const Parameter& operator[](ParamId id) const { return params[id].declared; }

  const Op& def(ValueId id) const { return ops[values[id].def]; }
  const Type& type(ValueId id) const { return values[id].type; }
  /// The dimension whose constraints `dim` follows: itself, unless it is a twin.
  DimId original(DimId dim) const { return dims[dim].twin_of ? dims[dim].twin_of : dim; }
};

/// Split or stepped one position at a time, so that no tile has it.
bool is_unit(const Kernel& kernel, DimId dim);
/// Neither split nor stepped.
bool is_whole(const Kernel& kernel, DimId dim);

/// The dimensions that some tile in the body has.
DimSet tile_dims(const Kernel& kernel);
/// The dimensions that an operation spans: those of its operands and results, and for an access its `dims` too.
DimSet span_of(const Kernel& kernel, const Op& op);

/// Whether `op` is part of copying from global memory into a channel's slot.
inline bool fills_slot(const Kernel& kernel, const Op& op) {
  return (op.code == Opcode::Acquire || op.code == Opcode::CopyIn || op.code == Opcode::Commit) &&
         kernel.channels[op.attributes.channel].route == Channel::Route::Inward;
}

/// The value of a `Constant`, also behind a `Broadcast`.
std::optional<Number> constant_of(const Kernel& kernel, ValueId value);

/// Whether a `TopK` may go on from anything.
inline bool has_earlier_results(const Kernel& kernel, const Op& top) {
  return constant_of(kernel, top.operands[kEarlierOperand + 1]) != Number(int64_t{-1});
}

/// What callers see, given a value for each `tune` symbol.
Signature signature_of(const Kernel& kernel, std::span<const int64_t> symbols);

/// Calls `visit(OpId)` on each operation under `block` in program order, each before those in its regions.
template <typename Visit>
void walk(const Kernel& kernel, BlockId block, const Visit& visit) {
  for (const OpId id : kernel[block].ops) {
    visit(id);
    for (const BlockId region : kernel[id].regions) walk(kernel, region, visit);
  }
}

}  // namespace tkw::ir
