#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "compiler/analysis/effects.h"
#include "compiler/analysis/shared_packing.h"
#include "compiler/ir/structure.h"
#include "compiler/lower/entry_arguments.h"
#include "compiler/lower/values.h"
#include "compiler/support/sources.h"

namespace tkw::lower {

inline constexpr int kSharedAlignment = 1024;
/// The number of a block or a cluster, and their count, stay below this.
inline constexpr uint32_t kMostBlocks = 1U << 31;

/// Where a role is in a channel's ring: variables that hold a slot and the parity of the lap.
struct Cursor {
  Word slot = nullptr;
  Word parity = nullptr;
};
struct ChannelState {
  Cursor filling;
  Cursor waiting;
  Cursor releasing;
};

/// What a `wgmma` is summing from zero, for threads to add to some registers of an accumulator.
struct PartialSum {
  std::vector<int> registers;
  Words words;
};

/// The item that a block works on, in the entry of a kernel with lists.
struct Item {
  Word cluster = nullptr;             ///< The i32 number of the block's cluster among the item's,
  Word clusters = nullptr;            ///< and how many those are.
  std::function<Word(int)> argument;  ///< Writes the code that reads one of the entry's arguments for this item.
};

/// Where a kernel's body stands in its entry.
struct Setting {
  bool has_neighbours = false;  ///< The entry is a stage's, and ends in a `Neighbourhood`.
  std::optional<Item> item;

  // Only in a joined entry, which has the bodies of several kernels.
  Word workgroup = nullptr;  ///< The i32 number of the one to run.
  int first_argument = 0;
  int block_waves = 0;  ///< Of which the kernel has the first.
};

/// Whose part of a channel's protocol is being written, where products are in tensor memory.
enum class Part : uint8_t { Both, Issuer, Waves };

/// All that is known while one kernel's body is written.
struct Emitter {
  const Kernel& kernel;
  const analysis::LaunchFacts& known;
  const Target& target;
  const Sources& sources;
  const EntryArguments& arguments;
  llvm::Function& entry;
  Code& code;
  const Arithmetic& arithmetic;
  Threads& threads;
  Values& values;
  std::function<void(SourceLoc)> locate;
  Setting setting;

  Structure structure{kernel};
  Word shared_base = nullptr;
  Word tensor_base = nullptr;
  Part part = Part::Both;
  std::map<ChannelId, ChannelState> channels;
  std::map<ChannelId, int> last_uses;  ///< As positions in the kernel.
  std::set<ChannelId> held_singly;     ///< In these, one cursor serves for waiting and releasing.
  /// The registers that a product in flight reads for each of its A operands.
  std::map<ValueId, Words> lent;
  /// The last partial sum of each product in flight that has any.
  std::map<ValueId, PartialSum> partial_sums;
  int finished_products = 0;  ///< Of those written so far.

  bool is_joined() const { return setting.workgroup != nullptr; }
  Word argument(int index) const {
    return setting.item ? setting.item->argument(index) : entry.getArg(setting.first_argument + index);
  }
  Word buffer_address(BufferId buffer) const {
    Word first = code.CreateNUWAdd(shared_base, code.i32(kernel.buffers[buffer].offset));
    const int stride = analysis::consumer_group_stride(kernel, buffer);
    return stride == 0 ? first
                       : code.CreateNUWAdd(first, code.CreateNUWMul(threads.consumer_group(), code.i32(stride)));
  }
};

// Each of these writes one kind of operation.

// block.cpp
/// Stops before the `Yield`.
void emit_block(Emitter& e, BlockId block);

// control.cpp
void emit_loop(Emitter& e, const Op& op);
void emit_while(Emitter& e, const Op& op);
void emit_if(Emitter& e, const Op& op);
void emit_roles(Emitter& e, const Op& op);

// global_memory.cpp
void emit_load(Emitter& e, const Op& op);
void emit_store(Emitter& e, const Op& op);
Word load_element(Emitter& e, const Op& load, const Site& site);
Words load_batch(Emitter& e, const Op& op, const Point& point);

// atomics.cpp
void emit_atomic(Emitter& e, const Op& op);

// shared_memory.cpp
void emit_shared_load(Emitter& e, const Op& op);
void emit_shared_store(Emitter& e, const Op& op);

// thread_copies.cpp and tma_copies.cpp
void emit_thread_copy(Emitter& e, const Op& op);
void emit_tma_load(Emitter& e, OpId id);
/// Brings the tile of a `Warm`, or of a `CopyIn` by TMA, as far as the L2 cache.
void warm_cache(Emitter& e, OpId id);
void emit_copy_out(Emitter& e, OpId id);

// barriers.cpp
/// Initialises every channel, at the start of the entry.
void open_channels(Emitter& e);
/// Ends a workgroup of a joined entry, whose next may use shared memory otherwise.
void discard_channels(Emitter& e);
/// Of all the kernel's waves, producers too.
void emit_team_barrier(Emitter& e);
/// Of the channels that an operation of the kernel's body is the first to use.
void start_cursors(Emitter& e, OpId op);
/// Ends a role that fills channels. A block must outlive the arrivals that its neighbours and its products make.
void close_channels(Emitter& e, BlockId producer);
void emit_channel_op(Emitter& e, const Op& op);
void emit_barrier(Emitter& e, Reach reach);
void emit_proxy_fence(Emitter& e, FencedMemory memory);
/// Whether `condition` holds in any thread of this wave, or of its group if `waves` is a group's.
Word any_of_waves(Emitter& e, Word condition, int waves);
/// Takes or passes the turn. Before any turn is taken, the last group passes it to the first.
void emit_turn(Emitter& e, Opcode code);
void open_turns(Emitter& e);
/// The i32 address of the barrier that the slot being filled completes on.
Word full_barrier(Emitter& e, ChannelId channel);

/// The address in tensor memory of that slot.
Word filled_columns(Emitter& e, ChannelId channel);

// tensor_memory.cpp

/// Allocates the block's columns, if it has any, and frees them.
void open_tensor_memory(Emitter& e);
void close_tensor_memory(Emitter& e);
/// The block's number in its pair. The first issues the products of both, and has the barriers that its issuer waits
/// at.
Word rank_in_pair(Emitter& e);
Word in_first_block(Emitter& e, Word barrier);
/// All lanes of this wave wait for the products' slots, and `as_issuer` runs `body` in the one that issues them.
Word is_issuing_wave(Emitter& e);
void as_issuer(Emitter& e, const std::function<void()>& body);
/// Arrives once the products so far have ended: in both blocks of a pair, and in all of a cluster if it `multicasts`.
void arrive_after_products(Emitter& e, Word barrier, bool multicasts);
void emit_tensor_load(Emitter& e, const Op& await);
void emit_tensor_store(Emitter& e, const Op& op);

// fragments.cpp
void emit_fragments(Emitter& e, const Op& op);

// families/family.cpp
void emit_product(Emitter& e, const Op& op);
void emit_await(Emitter& e, const Op& op);

// collectives.cpp
void emit_reduce(Emitter& e, const Op& op);
void emit_wave_reduce(Emitter& e, const Op& op);
void emit_reshape(Emitter& e, const Op& op);

// scans.cpp
/// `ScanWith` and `ReduceWith`.
void emit_scan(Emitter& e, const Op& op);

// shuffles.cpp
/// The value that the lane whose number differs in the bits of `lanes` holds.
Word exchange(Emitter& e, Word value, Element element, int lanes);
void emit_shuffle(Emitter& e, const Op& op);

// sorts.cpp
void emit_sort(Emitter& e, const Op& op);
void emit_order_pairs(Emitter& e, const Op& op);

// debugging.cpp
void emit_print(Emitter& e, const Op& op);
void emit_assert(Emitter& e, const Op& op);

}  // namespace tkw::lower
