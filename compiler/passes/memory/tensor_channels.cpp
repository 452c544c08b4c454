// Gives the sums and operands in tensor memory their columns, as the slots of channels.
//
// Requires the final order of products. Guarantees that products and threads meet only through channels, or through the
// shared tiles that an `Await` names.
//
//   %t = mma %p, %v, 0     becomes    tensor_store %p, (acquire channel(1)); commit channel(1)
//   %o = await %t                     %t = mma (wait channel(1)), %v, (acquire channel(2)); release channel(1)
//                                     commit %t channel(2)
//                                     %o = await (wait channel(2)); release channel(2)
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <deque>

#include "compiler/analysis/shared_packing.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/analysis/tensor_memory.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/memory/slots.h"
#include "compiler/passes/passes.h"
#include "compiler/support/arithmetic.h"

namespace tkw::passes {
namespace {

using Route = Channel::Route;

/// The tokens that stand for one slot, from its first product to its `Await`.
struct Sum {
  Value tile;                                   ///< With no layout if all its products have folded away.
  int begin = std::numeric_limits<int>::max();  ///< As positions in the kernel.
  int end = 0;
  bool repeats = false;
  ChannelId channel;
};

class TensorChannels {
 public:
  TensorChannels(Kernel& kernel, Context& context)
      : kernel_(kernel), context_(context), structure_(kernel), b_(kernel) {}

  void run() {
    for (const OpId id : structure_.ops()) {
      for (const ValueId result : kernel_[id].results) {
        if (is_token(result) && !sum_of_.contains(result)) gather(result, sums_.emplace_back());
      }
    }
    share_channels();
    b_.run([&](OpId id) { rewrite(id); });
    mark_readers();
    place_columns();
  }

 private:
  bool is_token(ValueId value) const { return kernel_[value].home == Home::Tensor; }

  void gather(ValueId first, Sum& sum) {
    for (std::vector pending = {first}; !pending.empty();) {
      const ValueId token = pending.back();
      pending.pop_back();
      if (!is_token(token) || !sum_of_.emplace(token, &sum).second) continue;
      std::vector<OpId> ops = {kernel_[token].def};
      std::ranges::copy(structure_.users(token), std::back_inserter(ops));
      for (const OpId each : ops) {
        const OpId id = kernel_[each].code == Opcode::Yield ? structure_.parent(each) : each;
        sum.begin = std::min(sum.begin, structure_.position(id));
        sum.end = std::max(sum.end, structure_.last_position(id));
        sum.repeats = sum.repeats || (kernel_[id].code == Opcode::Await && structure_.loop_of(id));
        if (kernel_[id].code == Opcode::Mma) {
          sum.tile = tensor_tile(kernel_, kernel_[id], Fragment::Accumulator);
          pending.insert(pending.end(), {kernel_[id].result(), kernel_[id].operands[kAccumulatorOperand]});
        }
        for (const Carried& carried : carried_by(kernel_, id)) {
          std::vector<ValueId> linked = carried.arguments;
          linked.push_back(carried.result);
          for (const Use source : carried.sources) linked.push_back(value_of(kernel_, source));
          if (std::ranges::count(linked, token) == 0) continue;
          pending.insert(pending.end(), linked.begin(), linked.end());
          for (const Use source : carried.sources) feeds_[source.op][source.operand] = token;
        }
      }
    }
  }

  ChannelId add_channel(Route route) {
    const ChannelId id = new_channel(kernel_, route, {});
    kernel_.channels[id].read_by_products = kernel_.channels[id].only_by_products = route == Route::ToProducts;
    return channels_.emplace_back(id);
  }

  void make_room(ChannelId channel, int needed, bool repeats) {
    int& columns = kernel_.channels[channel].columns;
    columns = std::max(columns, static_cast<int>(round_up(std::max(needed, 1), kFewestTensorColumns)));
    if (repeats) repeating_.insert(channel);
  }

  /// Sums that are never live together go through one ring.
  void share_channels() {
    std::multimap<int, Sum*, std::greater<>> widest_first;
    for (Sum& sum : sums_) widest_first.emplace(columns_of(sum.tile), &sum);
    std::map<ChannelId, std::map<int, int>> taken;  // The ends of its sums, by their beginnings.
    for (const auto& [columns, sum] : widest_first) {
      for (const auto& [channel, spans] : taken) {
        const auto later = spans.upper_bound(sum->end);
        if (!sum->channel && (later == spans.begin() || std::prev(later)->second < sum->begin)) sum->channel = channel;
      }
      if (!sum->channel) sum->channel = add_channel(Route::FromProducts);
      taken[sum->channel][sum->begin] = sum->end;
      make_room(sum->channel, columns, sum->repeats);
    }
  }

  ValueId add_tile(OpId op, Value tile) {
    tile.def = op;
    tile.home = Home::Tensor;
    return kernel_[op].results.emplace_back(kernel_.values.add(std::move(tile)));
  }

  ValueId take(Opcode code, ChannelId channel, const Value& tile) {
    return add_tile(b_.add(code, {}, {}, {.channel = channel}), tile);
  }

  /// A sum's slot is acquired where it begins with zero.
  void begin_sum(Use use, ValueId token) {
    if (is_token(value_of(kernel_, use))) return;
    const ValueId empty = take(Opcode::Acquire, sum_of_.at(token)->channel, kernel_[token]);
    kernel_[use.op].operands[use.operand] = empty;
  }

  /// Passes a product's block scales, or an A that is not in shared memory, through a slot. Returns whether it has any.
  bool hand_over(OpId id) {
    const Op product = kernel_[id];
    struct Operand {
      int index;
      Value tile;
      Layout layout;
    };
    std::vector<Operand> all;
    if (kernel_[product.operands[0]].home != Home::Shared)
      all.push_back({0, tensor_tile(kernel_, product, Fragment::A), operand_layout(kernel_, product, Fragment::A)});
    for (int side = 0; side < std::ssize(block_scales_of(product)); ++side)
      all.push_back(
          {kFirstScaleOperand + side, tensor_scales(kernel_, product, side), scale_layout(kernel_, product, side)});
    if (all.empty()) return false;
    if (!operands_) operands_ = add_channel(Route::ToProducts);
    int columns = 0;
    const OpId acquire = b_.add(Opcode::Acquire, {}, {}, {.channel = operands_});
    for (const auto& [index, tile, layout] : all) {
      columns += columns_of(tile);
      b_.add(Opcode::TensorStore, {product.operands[index], add_tile(acquire, tile)}, {},
             {.product = product.attributes.product, .layout = layout});
    }
    make_room(operands_, columns, static_cast<bool>(structure_.loop_of(id)));
    b_.add(Opcode::Commit, {}, {}, {.channel = operands_});
    const OpId wait = b_.add(Opcode::Wait, {}, {}, {.channel = operands_});
    for (const Operand& operand : all) kernel_[id].operands[operand.index] = add_tile(wait, operand.tile);
    return true;
  }

  void issue(OpId id) {
    const ValueId token = kernel_[id].result();
    if (!term_masks_of(kernel_[id]).empty()) {
      masked_[token] = kernel_[id];
      kernel_[id].operands.resize(kAllPresentOperand);
    }
    const bool from_threads = hand_over(id);
    begin_sum({id, kAccumulatorOperand}, token);
    kernel_[id].attributes.channel = sum_of_.at(token)->channel;
    b_.append(id);
    if (from_threads) b_.add(Opcode::Release, {}, {}, {.channel = operands_});
  }

  void await(OpId id) {
    const ValueId token = kernel_[id].operands[0];
    const Sum& sum = *sum_of_.at(token);
    Value tile = sum.tile;
    tile.type = kernel_.type(token);
    const ValueId slot = take(Opcode::Wait, sum.channel, tile);
    kernel_[id].operands[0] = slot;
    b_.append(id);
    b_.add(Opcode::Release, {}, {}, {.channel = sum.channel});
    if (!masked_.contains(token) || kernel_[id].results.empty()) return;
    Op mend = masked_.at(token);
    mend.code = Opcode::Mend;
    mend.results = kernel_[id].results;
    mend.operands[kAccumulatorOperand] = kernel_[id].results[0] = value_like(kernel_, mend.result(), id);
    b_.append(kernel_[mend.result()].def = kernel_.ops.add(mend));
  }

  void rewrite(OpId id) {
    b_.loc = kernel_[id].loc;
    if (kernel_[id].code == Opcode::Await) {
      if (is_token(kernel_[id].operands[0])) return await(id);
      // Its loop has folded away, and left the zero.
      kernel_[id].code = Opcode::Broadcast;
      kernel_[id].operands.resize(1);
      return kernel_[id].results.empty() ? void() : b_.append(id);
    }
    for (const auto& [operand, token] : feeds_[id]) begin_sum({id, operand}, token);
    in_tensor_memory(kernel_[id]) ? issue(id) : b_.keep(id);
    // The sooner a sum is committed, the fewer later products its waves wait for.
    for (const ValueId token : std::vector(kernel_[id].results)) {
      const auto awaits = [&](OpId user) { return kernel_[user].code == Opcode::Await; };
      if (is_token(token) && std::ranges::any_of(structure_.users(token), awaits))
        b_.add(Opcode::Commit, {token}, {}, {.channel = sum_of_.at(token)->channel});
    }
  }

  void mark_readers() {
    std::set<ChannelId> by_waves;
    walk(kernel_, kernel_.body, [&](OpId id) {
      const Op& op = kernel_[id];
      if (!has_effects(op.code, kReadsShared)) return;
      for (const ValueId operand : op.operands) {
        const ChannelId ring =
            kernel_[operand].home == Home::Shared ? channel_of(kernel_, buffer_of(kernel_, operand)) : ChannelId();
        if (ring && in_tensor_memory(op)) kernel_.channels[ring].read_by_products = true;
        if (ring && !in_tensor_memory(op)) by_waves.insert(ring);
      }
    });
    for (const ChannelId id : kernel_.channels.ids())
      kernel_.channels[id].only_by_products = kernel_.channels[id].read_by_products && !by_waves.contains(id);
  }

  /// With a second slot, products fill one while threads empty the other.
  void place_columns() {
    const Target& target = context_.target;
    int total = 0;
    for (const ChannelId id : channels_) total += kernel_.channels[id].columns;
    if (total > target.tensor_columns) {
      throw Refusal(Diag::RegistersExceeded, kernel_.loc,
                    fmt::format("`{}` needs {} columns of tensor memory, but {} has {}", kernel_.name, total,
                                target.name, target.tensor_columns),
                    "choose smaller tiles");
    }
    const bool shares = kernel_.team.block_waves() <= 2 * kGroupWaves && 2 * total <= target.tensor_columns &&
                        target.blocks_in_shared(static_cast<int>(pack_buffers(kernel_).bytes)) > 1;
    int first = 0;
    for (const ChannelId id : channels_) {
      Channel& channel = kernel_.channels[id];
      if (repeating_.contains(id) && total + channel.columns <= target.tensor_columns / (shares ? 2 : 1)) {
        total += channel.columns;
        set_depth(kernel_, id, 2);
      }
      channel.first_column = std::exchange(first, first + (channel.depth * channel.columns));
    }
    if (total == 0) return;
    kernel_.team.tensor_columns = static_cast<int>(std::bit_ceil(static_cast<unsigned>(total)));
    kernel_.team.tensor_address =
        kernel_.buffers.add({.name = "the address of tensor memory", .bytes = 4, .alignment = 4});
  }

  Kernel& kernel_;
  Context& context_;
  Structure structure_;
  Rewriter b_;
  std::deque<Sum> sums_;
  std::map<ValueId, Sum*> sum_of_;
  std::map<OpId, std::map<int, ValueId>> feeds_;  ///< The tokens that the operands of loops and yields become.
  std::map<ValueId, Op> masked_;                  ///< The products with term masks, as they were, by their tokens.
  std::vector<ChannelId> channels_;               ///< Those of sums first.
  ChannelId operands_;
  std::set<ChannelId> repeating_;
};

}  // namespace

void tensor_channels(Kernel& kernel, Context& context) {
  if (context.target.tensor_columns == 0 || (!uses_tensor_memory(kernel) && !any_op(kernel, is(Opcode::Await)))) return;
  TensorChannels(kernel, context).run();
  remove_dead_code(kernel);
}

}  // namespace tkw::passes
