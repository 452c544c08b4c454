#include <fmt/format.h>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/analysis/tensor_memory.h"
#include "compiler/lower/global_access.h"
#include "compiler/lower/ptxas.h"

namespace tkw::lower {
namespace {

constexpr int kBarrierBytes = 8;
/// Named barriers: 0 is the whole block's, then one for each consumer group, then one for each turn. Those for the
/// votes of wave groups count down from the last.
constexpr int kFirstConsumerGroupBarrier = 1;
constexpr int kLastBarrier = 15;

Word read(Emitter& e, Word variable) { return e.code.CreateLoad(e.code.getInt32Ty(), variable); }

Cursor new_cursor(Emitter& e) { return {e.code.variable(e.code.i32(0)), e.code.variable(e.code.i32(0))}; }

void rewind(Emitter& e, const Cursor& cursor, int parity) {
  e.code.CreateStore(e.code.i32(0), cursor.slot);
  e.code.CreateStore(e.code.i32(parity), cursor.parity);
}

void advance(Emitter& e, const Cursor& cursor, int depth) {
  Code& code = e.code;
  Word next = code.CreateNUWAdd(read(e, cursor.slot), code.i32(1));
  Word wraps = code.CreateICmpEQ(next, code.i32(depth));
  code.CreateStore(code.CreateSelect(wraps, code.i32(0), next), cursor.slot);
  code.CreateStore(code.CreateXor(read(e, cursor.parity), code.CreateZExt(wraps, code.getInt32Ty())), cursor.parity);
}

/// The channels whose every slot is released before the next is waited for.
std::set<ChannelId> held_singly(const Emitter& e) {
  std::set<ChannelId> single;
  std::map<ChannelId, OpId> held;
  for (const auto& [channel, position] : e.last_uses) single.insert(channel);
  for (const OpId id : e.structure.ops()) {
    const Op& op = e.kernel[id];
    if (op.code != Opcode::Wait && op.code != Opcode::Skip && op.code != Opcode::Release) continue;
    const OpId wait = std::exchange(held[op.attributes.channel], op.code == Opcode::Wait ? id : OpId());
    const bool pairs = op.code == Opcode::Release ? wait && e.structure.block(wait) == e.structure.block(id) : !wait;
    if (!pairs) single.erase(op.attributes.channel);
  }
  std::erase_if(single, [&](ChannelId channel) { return static_cast<bool>(held[channel]); });
  return single;
}

/// The full barriers of a ring come first, and then the empty ones.
Word barrier_of(Emitter& e, const Channel& channel, Word slot, bool full) {
  Word first =
      e.code.CreateNUWAdd(e.buffer_address(channel.barriers), e.code.i32(full ? 0 : channel.depth * kBarrierBytes));
  return e.code.CreateNUWAdd(first, e.code.CreateNUWMul(slot, e.code.i32(kBarrierBytes)));
}

void wait_for(Emitter& e, const Channel& channel, const Cursor& cursor, bool full) {
  Word barrier = barrier_of(e, channel, read(e, cursor.slot), full);
  // A wait acquires only its own block's writes unless it says otherwise.
  const bool from_other_blocks = full && e.kernel.team.blocks > 1;
  e.code.ptx(fmt::format("{{\n\t.reg .pred ready;\n\tagain:\n\tmbarrier.{}_wait.parity{}.shared.b64 ready, [$0], "
                         "$1;\n\t@!ready bra again;\n\t}}",
                         e.target.tma ? "try" : "test", from_other_blocks ? ".acquire.cluster" : ""),
             {barrier, read(e, cursor.parity)});
}

/// One lane arrives for the whole wave, after all have done their accesses.
void arrive_as_wave(Emitter& e, Word barrier, bool in_every_block) {
  Code& code = e.code;
  code.ptx("bar.warp.sync 0xffffffff;", {});
  if (!in_every_block) {
    predicated(code, code.CreateIsNull(e.threads.lane()), "mbarrier.arrive.shared.b64 _, [$0];", {barrier});
    return;
  }
  Word blocks = code.special_register("cluster.nctarank", e.kernel.team.neighbours + 1);
  Word block = code.CreateAnd(e.threads.lane(), code.CreateSub(blocks, code.i32(1)));
  Word remote = code.pure_ptx("mapa.shared::cluster.u32 $0, $1, $2;", std::array{barrier, block}, barrier->getType());
  predicated(code, code.CreateICmpULT(e.threads.lane(), blocks), "mbarrier.arrive.shared::cluster.b64 _, [$0];",
             {remote});
}

Word columns_at(Emitter& e, const Channel& channel, const Cursor& cursor) {
  Word offset = e.code.CreateNUWMul(read(e, cursor.slot), e.code.i32(channel.columns));
  return e.code.CreateNUWAdd(e.code.CreateNUWAdd(e.tensor_base, e.code.i32(channel.first_column)), offset);
}

void release(Emitter& e, const Channel& channel, Word barrier) {
  Code& code = e.code;
  if (channel.read_by_products && e.part != Part::Waves) {
    const bool is_signal = channel.columns == 0 && channel.tiles.empty();
    as_issuer(e, [&] {
      is_signal ? code.ptx("mbarrier.arrive.shared.b64 _, [$0];", {barrier})
                : arrive_after_products(e, barrier, channel.multicast);
    });
  }
  if (channel.only_by_products || (channel.read_by_products && e.part == Part::Issuer)) return;
  if (channel.route != Channel::Route::FromProducts || !e.kernel.team.paired)
    return arrive_as_wave(e, barrier, channel.multicast);
  code.ptx("bar.warp.sync 0xffffffff;", {});
  predicated(code, code.CreateIsNull(e.threads.lane()), "mbarrier.arrive.shared::cluster.b64 _, [$0];",
             {in_first_block(e, barrier)});
}

void define_tiles(Emitter& e, const Op& op, const Channel& channel, const Cursor& cursor) {
  // The token of a sum says whether it has any terms yet.
  if (channel.route == Channel::Route::FromProducts && op.code == Opcode::Acquire)
    return e.values.set(op.result(), {e.code.getFalse()});
  if (channel.columns > 0) {
    Word address = columns_at(e, channel, cursor);
    for (const ValueId tile : op.results) {
      e.values.set(tile, {address});
      address = e.code.CreateNUWAdd(address, e.code.i32(analysis::columns_of(e.kernel[tile])));
    }
    return;
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    Word offset =
        e.code.CreateNUWMul(read(e, cursor.slot), e.code.i32(e.kernel.buffers[channel.tiles[i]].bytes / channel.depth));
    e.values.set(op.results[i], {e.code.CreateNUWAdd(e.buffer_address(channel.tiles[i]), offset)});
  }
}

void initialise_barriers(Emitter& e, const Channel& channel) {
  Code& code = e.code;
  const Team& team = e.kernel.team;
  const bool is_inward = channel.route == Channel::Route::Inward;
  const bool is_sum = channel.route == Channel::Route::FromProducts;
  const int fillers = channel.tma_bytes > 0 || is_sum ? 1 : is_inward ? team.filling_waves() : team.waves;
  const int waves =
      channel.route == Channel::Route::Outward ? team.block_waves() : team.waves * (is_sum && team.paired ? 2 : 1);
  Word releasers = code.i32((channel.only_by_products ? 0 : waves) + (channel.read_by_products ? 1 : 0));
  if (channel.multicast)
    releasers = code.CreateMul(releasers, code.special_register("cluster.nctarank", team.neighbours + 1));
  for (int slot = 0; slot < channel.depth; ++slot) {
    for (const bool full : {true, false}) {
      code.ptx("mbarrier.init.shared.b64 [$0], $1;",
               {barrier_of(e, channel, code.i32(slot), full), full ? code.i32(fillers) : releasers});
    }
  }
}

bool uses_cp_async(const Emitter& e, ChannelId channel) {
  return std::ranges::any_of(e.structure.ops(), [&](OpId id) {
    const Attributes& attributes = e.kernel[id].attributes;
    return attributes.channel == channel && attributes.transfer.method == Transfer::Method::CpAsync;
  });
}

void expect_bytes(Emitter& e, Word barrier, int bytes) {
  e.code.ptx(fmt::format("mbarrier.arrive.expect_tx.shared.b64 _, [$0], {};", bytes), {barrier});
}

/// Those that take turns: the consumer groups if there are several, and otherwise the wave groups.
struct Takers {
  Word own = nullptr;
  int count = 0;
  int waves = 0;
};

Takers takers_of(Emitter& e) {
  const Team& team = e.kernel.team;
  if (team.consumer_groups > 1) return {e.threads.consumer_group(), team.consumer_groups, team.waves};
  return {e.code.CreateUDiv(e.threads.wave(), e.code.i32(kGroupWaves)), team.waves / kGroupWaves, kGroupWaves};
}

}  // namespace

void start_cursors(Emitter& e, OpId op) {
  walk(e.kernel, op, [&](OpId id) {
    const ChannelId channel = e.kernel[id].attributes.channel;
    if (!channel || e.channels.contains(channel)) return;
    // LLVM's time grows with variables times blocks, so those of a channel that is done with serve again.
    const auto done = std::ranges::find_if(
        e.channels, [&](const auto& entry) { return e.last_uses.at(entry.first) < e.structure.position(op); });
    const ChannelState state = done == e.channels.end() ? ChannelState{new_cursor(e), new_cursor(e), new_cursor(e)}
                                                        : e.channels.extract(done).mapped();
    // A fresh barrier counts as having completed a phase of parity 1, so every slot starts out free.
    rewind(e, state.filling, 1);
    rewind(e, state.waiting, 0);
    rewind(e, state.releasing, 0);
    e.channels[channel] = state;
  });
}

void open_channels(Emitter& e) {
  Code& code = e.code;
  for (const OpId id : e.structure.ops()) {
    if (e.kernel[id].attributes.channel) e.last_uses[e.kernel[id].attributes.channel] = e.structure.position(id);
  }
  if (e.last_uses.empty()) return;
  // `close_channels` comes after all else.
  for (auto& [id, position] : e.last_uses) {
    if (e.kernel.channels[id].read_by_products) position = std::numeric_limits<int>::max();
  }
  if (saves_cursors(e.kernel.team)) e.held_singly = held_singly(e);
  code.when(e.threads.owns({}, std::span(kThreadAxes).first(2)), [&] {
    for (size_t i = 0; i < e.arguments.all().size() && std::holds_alternative<TensorMapSpec>(e.arguments.all()[i]);
         ++i) {
      code.ptx("prefetch.tensormap [$0];", {code.CreatePtrToInt(e.argument(static_cast<int>(i)), code.getInt64Ty())});
    }
    for (const auto& [id, position] : e.last_uses) initialise_barriers(e, e.kernel.channels[id]);
    // A channel that the cluster's threads store into is filled once, and nobody acquires it.
    for (const OpId id : e.structure.ops()) {
      if (e.kernel[id].code != Opcode::SharedStore || !e.kernel[id].attributes.channel) continue;
      const Channel& channel = e.kernel.channels[e.kernel[id].attributes.channel];
      expect_bytes(e, barrier_of(e, channel, code.i32(0), true), channel.tma_bytes);
    }
    const auto counts_bytes = [&](OpId id) {
      const Attributes& of = e.kernel[id].attributes;
      return of.channel && (e.kernel.channels[of.channel].tma_bytes > 0 || of.transfer.method == Transfer::Method::Tma);
    };
    if (std::ranges::any_of(e.structure.ops(), counts_bytes)) code.ptx("fence.mbarrier_init.release.cluster;", {});
  });
  if (e.kernel.team.neighbours > 1) return emit_barrier(e, Reach::Meeting);
  emit_team_barrier(e);
}

void discard_channels(Emitter& e) {
  if (e.last_uses.empty()) return;
  e.code.ptx("bar.warp.sync 0xffffffff;", {});
  emit_team_barrier(e);
  e.code.when(e.threads.owns({}, std::span(kThreadAxes).first(2)), [&] {
    for (const auto& [id, position] : e.last_uses) {
      const Channel& channel = e.kernel.channels[id];
      for (int slot = 0; slot < channel.depth; ++slot) {
        for (const bool full : {true, false})
          e.code.ptx("mbarrier.inval.shared.b64 [$0];", {barrier_of(e, channel, e.code.i32(slot), full)});
      }
    }
  });
}

void emit_team_barrier(Emitter& e) {
  e.code.ptx(e.is_joined() ? fmt::format("bar.sync 0, {};", e.kernel.team.block_waves() * kLanes) : "bar.sync 0;", {});
}

void close_channels(Emitter& e, BlockId producer) {
  std::set<ChannelId> own;
  walk(e.kernel, producer, [&](OpId id) {
    if (fills_slot(e.kernel, e.kernel[id])) own.insert(e.kernel[id].attributes.channel);
  });
  for (const auto& entry : e.channels) {
    const Channel& channel = e.kernel.channels[entry.first];
    if ((!channel.multicast && !channel.read_by_products) || !own.contains(entry.first)) continue;
    e.threads.in_one_thread([&] {
      e.code.count(e.code.i32(0), channel.depth, e.code.i32(1), [&](Word) {
        wait_for(e, channel, entry.second.filling, false);
        advance(e, entry.second.filling, channel.depth);
      });
    });
  }
}

Word full_barrier(Emitter& e, ChannelId channel) {
  return barrier_of(e, e.kernel.channels[channel], read(e, e.channels.at(channel).filling.slot), true);
}

Word filled_columns(Emitter& e, ChannelId channel) {
  return columns_at(e, e.kernel.channels[channel], e.channels.at(channel).filling);
}

void emit_channel_op(Emitter& e, const Op& op) {
  const ChannelId id = op.attributes.channel;
  const Channel& channel = e.kernel.channels[id];
  const ChannelState& state = e.channels.at(id);
  const bool single = e.held_singly.contains(id);
  const Cursor& releasing = single ? state.waiting : state.releasing;
  switch (op.code) {
    case Opcode::Acquire:
      define_tiles(e, op, channel, state.filling);
      if (channel.route == Channel::Route::FromProducts)
        return e.code.when(is_issuing_wave(e), [&] { wait_for(e, channel, state.filling, false); });
      if (channel.tma_bytes == 0) return wait_for(e, channel, state.filling, false);
      return e.threads.in_one_thread([&] {
        if (channel.warms) {
          for (const ValueId tile : op.results) warm_cache(e, e.structure.users(tile).front());
        }
        wait_for(e, channel, state.filling, false);
        int bytes = 0;
        for (const ValueId tile : op.results) bytes += analysis::tile_bytes(e.kernel[tile]);
        if (!e.kernel.team.paired || !channel.read_by_products) return expect_bytes(e, full_barrier(e, id), bytes);
        e.code.when(e.code.CreateIsNull(rank_in_pair(e)), [&] { expect_bytes(e, full_barrier(e, id), 2 * bytes); });
      });
    case Opcode::Commit:
      if (channel.route == Channel::Route::FromProducts) {
        as_issuer(e, [&] { arrive_after_products(e, full_barrier(e, id), false); });
      } else if (channel.tma_bytes == 0) {
        // This holds the phase open until the thread's asynchronous copies land.
        if (uses_cp_async(e, id)) e.code.ptx("cp.async.mbarrier.arrive.shared.b64 [$0];", {full_barrier(e, id)});
        arrive_as_wave(e, full_barrier(e, id), false);
      }
      return advance(e, state.filling, channel.depth);
    case Opcode::Wait:
      define_tiles(e, op, channel, state.waiting);
      // A wave that does not release a slot could fall a lap behind.
      if (e.part == Part::Issuer ? channel.read_by_products : channel.only_by_products) {
        e.code.when(is_issuing_wave(e), [&] { wait_for(e, channel, state.waiting, true); });
      } else {
        wait_for(e, channel, state.waiting, true);
      }
      if (!single) advance(e, state.waiting, channel.depth);
      return;
    case Opcode::Skip:
      if (channel.route == Channel::Route::Outward) return advance(e, state.filling, channel.depth);
      if (!single) advance(e, state.waiting, channel.depth);
      return advance(e, releasing, channel.depth);
    default:
      release(e, channel, barrier_of(e, channel, read(e, releasing.slot), false));
      return advance(e, releasing, channel.depth);
  }
}

void emit_barrier(Emitter& e, Reach reach) {
  const Team& team = e.kernel.team;
  if (reach != Reach::Block) {
    e.code.ptx(reach == Reach::Meeting ? "barrier.cluster.arrive.relaxed;" : "barrier.cluster.arrive;", {});
    e.code.ptx("barrier.cluster.wait;", {});
  } else if (team.packed > 1) {
    e.code.ptx("bar.warp.sync 0xffffffff;", {});
  } else if (team.producer_waves > 0) {
    e.code.ptx(fmt::format("bar.sync $0, {};", team.waves * kLanes),
               {e.code.CreateAdd(e.threads.consumer_group(), e.code.i32(kFirstConsumerGroupBarrier))});
  } else {
    emit_team_barrier(e);
  }
}

void emit_proxy_fence(Emitter& e, FencedMemory memory) {
  e.code.ptx(memory == FencedMemory::Shared ? "fence.proxy.async.shared::cta;" : "fence.proxy.async.global;", {});
}

Word any_of_waves(Emitter& e, Word condition, int waves) {
  Code& code = e.code;
  const std::array result = {condition->getType()};
  if (waves == 1) return code.ptx("vote.sync.any.pred $0, $1, 0xffffffff;", {&condition, 1}, result)[0];
  Word wave =
      code.CreateAdd(code.CreateMul(e.threads.consumer_group(), code.i32(e.kernel.team.waves)), e.threads.wave());
  Word barrier = code.CreateSub(code.i32(kLastBarrier), code.CreateUDiv(wave, code.i32(waves)));
  return code.ptx(fmt::format("bar.red.or.pred $0, $1, {}, $2;", waves * kLanes), std::array{barrier, condition},
                  result)[0];
}

void emit_turn(Emitter& e, Opcode code) {
  const bool takes = code == Opcode::TakeTurn;
  const Takers takers = takers_of(e);
  Word whose = e.code.CreateURem(e.code.CreateAdd(takers.own, e.code.i32(takes ? 0 : 1)), e.code.i32(takers.count));
  e.code.ptx(fmt::format("bar.{} $0, {};", takes ? "sync" : "arrive", 2 * takers.waves * kLanes),
             {e.code.CreateAdd(whose, e.code.i32(kFirstConsumerGroupBarrier + e.kernel.team.consumer_groups))});
}

void open_turns(Emitter& e) {
  if (std::ranges::none_of(e.structure.ops(), [&](OpId id) { return e.kernel[id].code == Opcode::TakeTurn; })) return;
  const Takers takers = takers_of(e);
  e.code.when(e.code.CreateICmpEQ(takers.own, e.code.i32(takers.count - 1)), [&] { emit_turn(e, Opcode::PassTurn); });
}

}  // namespace tkw::lower
