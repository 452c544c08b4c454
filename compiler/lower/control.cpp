#include <fmt/format.h>

#include <algorithm>

#include "compiler/lower/neighbourhood.h"

namespace tkw::lower {
namespace {

/// `values` as the words that stand for the results of `op`.
Words pack_all(Emitter& e, const Op& op, std::span<const ValueId> values) {
  Words words;
  for (size_t i = 0; i < op.results.size(); ++i) {
    const Words part = e.values.packed(values[values.size() - op.results.size() + i], op.results[i]);
    words.insert(words.end(), part.begin(), part.end());
  }
  return words;
}

void unpack_all(Emitter& e, std::span<const ValueId> values, std::span<const Word> words) {
  for (const ValueId value : values) e.values.set_packed(value, words);
}

const std::vector<ValueId>& yielded(const Emitter& e, BlockId region) {
  return e.kernel[e.kernel[region].ops.back()].operands;
}

Words run_region(Emitter& e, const Op& op, BlockId region) {
  emit_block(e, region);
  return pack_all(e, op, yielded(e, region));
}

/// Whether every value of the counter, and the one after the last, fits an i32.
bool counts_in_32_bits(Emitter& e, const Op& loop) {
  analysis::Indexing& indexing = e.values.indexing;
  const symbolic::Range narrow = analysis::range_of(Element::I32);
  const symbolic::Expr past = indexing.exact(loop.operands[1]) + indexing.exact(loop.operands[2]);
  return narrow.contains(indexing.range(loop.operands[0])) && narrow.contains(indexing.range(loop.operands[1])) &&
         narrow.contains(past.range());
}

/// TMA needs one thread, and a reduction within a wave needs that wave. So does the issuer, since `ptxas` keeps its
/// descriptors in uniform registers only while the lanes stay together. A slot that threads fill or read needs them
/// all.
void emit_producer(Emitter& e, BlockId body, int first_wave) {
  bool only_tma = true;
  bool needs_lanes = e.part == Part::Issuer;
  walk(e.kernel, body, [&](OpId id) {
    const Op& op = e.kernel[id];
    const Channel* channel = op.attributes.channel ? &e.kernel.channels[op.attributes.channel] : nullptr;
    only_tma = only_tma && (channel == nullptr || (e.part == Part::Issuer ? channel->route != Channel::Route::Outward
                                                                          : channel->tma_bytes > 0));
    needs_lanes = needs_lanes || op.code == Opcode::WaveReduce;
  });
  const auto produce = [&] {
    emit_block(e, body);
    close_channels(e, body);
  };
  e.threads.in_role(first_wave, only_tma && !needs_lanes, [&] {
    if (!only_tma || !needs_lanes) return produce();
    e.code.when(e.part == Part::Issuer ? is_issuing_wave(e) : e.code.CreateIsNull(e.threads.wave()), produce);
  });
  // Copies in flight would otherwise outlive the threads that are to arrive for them.
  if (!only_tma) e.code.ptx("cp.async.wait_all;", {});
}

void emit_producers(Emitter& e, std::span<const BlockId> bodies, int first_wave) {
  if (bodies.size() == 1 && e.kernel.team.has_issuer) e.part = Part::Issuer;
  if (bodies.size() == 1) return emit_producer(e, bodies[0], first_wave);
  const int next_wave = first_wave + e.kernel.team.filling_waves();
  Word is_first = e.code.CreateICmpULT(e.threads.wave(), e.code.i32(next_wave));
  e.code.when(is_first, [&] { emit_producer(e, bodies[0], first_wave); });
  e.code.when(e.code.CreateNot(is_first), [&] { emit_producers(e, bodies.subspan(1), next_wave); });
}

}  // namespace

void emit_loop(Emitter& e, const Op& op) {
  Code& code = e.code;
  llvm::Type* type = counts_in_32_bits(e, op) ? code.getInt32Ty() : code.getInt64Ty();
  const auto bound = [&](int index) { return code.CreateTrunc(e.values.scalar(op.operands[index]), type); };
  Words initial = pack_all(e, op, op.operands);
  initial.push_back(bound(0));
  Word end = bound(1);
  Word step = bound(2);
  const std::span<const ValueId> arguments = e.kernel[op.regions[0]].arguments;
  const Words last = code.loop(
      initial, [&](const Words& state) { return code.CreateICmpSLT(state.back(), end); },
      [&](const Words& state) {
        e.values.set(arguments[0], {code.CreateSExt(state.back(), code.getInt64Ty())});
        unpack_all(e, arguments.subspan(1), state);
        Words next = run_region(e, op, op.regions[0]);
        next.push_back(code.CreateNSWAdd(state.back(), step));
        return next;
      });
  unpack_all(e, op.results, last);
}

void emit_while(Emitter& e, const Op& op) {
  const auto test = [&](const Words& state) {
    unpack_all(e, e.kernel[op.regions[0]].arguments, state);
    emit_block(e, op.regions[0]);
    return e.values.scalar(yielded(e, op.regions[0])[0]);
  };
  const auto body = [&](const Words& state) {
    unpack_all(e, e.kernel[op.regions[1]].arguments, state);
    return run_region(e, op, op.regions[1]);
  };
  unpack_all(e, op.results, e.code.loop(pack_all(e, op, op.operands), test, body));
}

void emit_if(Emitter& e, const Op& op) {
  unpack_all(e, op.results,
             e.code.branch(
                 e.values.scalar(op.operands[0]), [&] { return run_region(e, op, op.regions[0]); },
                 [&] { return run_region(e, op, op.regions[1]); }));
}

void emit_roles(Emitter& e, const Op& op) {
  const Team& team = e.kernel.team;
  const int computing = team.waves * team.consumer_groups;
  const bool trades = team.producer_registers > 0 && !e.is_joined();
  const auto producers = [&] {
    if (trades) e.code.ptx(fmt::format("setmaxnreg.dec.sync.aligned.u32 {};", team.producer_registers), {});
    emit_producers(e, std::span(op.regions).first(team.producers), computing);
    return Words();
  };
  const auto consumers = [&] {
    if (trades) e.code.ptx(fmt::format("setmaxnreg.inc.sync.aligned.u32 {};", team.registers), {});
    if (team.has_issuer) e.part = Part::Waves;
    const auto compute = [&] {
      open_turns(e);
      emit_block(e, op.regions.back());
    };
    team.consumer_groups > 1 ? e.threads.in_consumer_groups(team.waves, compute) : compute();
    // After the roles meet again, it would take one of the producer's few registers.
    if (e.setting.has_neighbours) outlast_earlier_kernels(e.code, e.entry, e.target);
    return Words();
  };
  e.code.branch(e.code.CreateICmpUGE(e.threads.wave(), e.code.i32(computing)), producers, consumers);
}

}  // namespace tkw::lower
