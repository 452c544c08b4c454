#include <fmt/format.h>

#include "compiler/analysis/shared_tiles.h"
#include "compiler/analysis/shared_transfer.h"
#include "compiler/lower/neighbourhood.h"
#include "compiler/lower/shared_access.h"

namespace tkw::lower {
namespace {

/// The tensor map of a copy, then the coordinates of the box at `site`.
Words box_operands(Emitter& e, OpId id, const Site& site) {
  Code& code = e.code;
  const int map = e.arguments.tensor_map(id);
  Words operands = {code.CreatePtrToInt(e.argument(map), code.getInt64Ty())};
  for (const int axis : std::get<TensorMapSpec>(e.arguments.all()[map]).axes) {
    const ValueId index = indices_of(e.kernel[id])[axis];
    Word wide = e.values.at(index, site);
    Word narrow = code.CreateTrunc(wide, code.getInt32Ty());
    if (!analysis::range_of(Element::I32).contains(e.values.indexing.range(index))) {
      // A coordinate that does not fit is outside the tensor, and so is this one.
      constexpr int kOutside = std::numeric_limits<int32_t>::max() - 255;
      const bool loads = e.kernel[id].code != Opcode::CopyOut;
      Word fits = code.CreateICmpEQ(code.CreateSExt(narrow, wide->getType()), wide);
      narrow = code.CreateSelect(fits, narrow, code.i32(loads ? -kOutside : kOutside));
    }
    const bool counts_nibbles = operands.size() == 1 && bits_of(e.kernel[e.kernel[id].attributes.param].element) == 4;
    operands.push_back(counts_nibbles ? code.CreateAShr(narrow, 1) : narrow);
  }
  return operands;
}

std::string box_text(const Words& operands) { return fmt::format("[$0, {}]", operand_list(1, operands.size() - 1)); }

void load_box(Emitter& e, OpId id, const Site& site, Word receivers) {
  const Op& op = e.kernel[id];
  Words operands = box_operands(e, id, site);
  const size_t next = operands.size();
  // On a GPU without multicast, `ptxas` turns a load to the cluster's memory into a call.
  std::string opcode = fmt::format("cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes", next - 1,
                                   e.target.max_cluster > 1 ? "cluster" : "cta");
  std::string text = fmt::format("[${}], {}, [${}]", next, box_text(operands), next + 1);
  Word offset =
      linear_offset(e.code, e.kernel[op.operands.back()], [&](DimId dim) { return e.threads.coordinate(site, dim); });
  operands.push_back(e.code.CreateNUWAdd(e.values.scalar(op.operands.back()), offset));
  operands.push_back(full_barrier(e, op.attributes.channel));
  if (e.kernel.team.paired && e.kernel.channels[op.attributes.channel].read_by_products) {
    opcode += ".cta_group::2";
    operands.back() = in_first_block(e, operands.back());
  }
  for (const auto& [modifier, operand] :
       {std::pair(".multicast::cluster", receivers), {".L2::cache_hint", cache_policy(e, op.attributes.param)}}) {
    if (operand == nullptr) continue;
    opcode += modifier;
    text += fmt::format(", ${}", operands.size());
    operands.push_back(operand);
  }
  e.code.ptx(fmt::format("{} {};", opcode, text), operands);
}

/// The boxes come in sets of one for each block of a full cluster. In a smaller cluster a block takes several.
void load_shares(Emitter& e, OpId id, const PerDim& sizes) {
  Code& code = e.code;
  const Transfer& transfer = e.kernel[id].attributes.transfer;
  const int most = e.kernel.team.neighbours;
  const int side = transfer.box.contains(transfer.dim) ? transfer.box.at(transfer.dim) : 1;
  PerDim sets = transfer.box;
  sets[transfer.dim] = side * most;
  Word blocks = code.special_register("cluster.nctarank", most + 1);
  Word receivers =
      code.CreateTrunc(code.CreateSub(code.CreateShl(code.i32(1), blocks), code.i32(1)), code.getInt16Ty());
  code.count(code.special_register("cluster.ctarank", most), most, blocks, [&](Word share) {
    code.ptx(".pragma \"nounroll\";", {});
    Origin origin;
    e.threads.advance(origin, std::array{Factor{transfer.dim, most, side}}, share);
    for (const Point& corner : box_corners(sizes, sets)) load_box(e, id, {origin, corner}, receivers);
  });
}

void send_piece(Emitter& e, OpId id, const Site& site, Word slot) {
  Words operands = box_operands(e, id, site);
  const bool adds = e.kernel[id].attributes.combines;
  const std::string text =
      fmt::format("cp.{}async.bulk.tensor.{}d.global.shared::cta{}.bulk_group {}, [${}];", adds ? "reduce." : "",
                  operands.size() - 1, adds ? ".add" : "", box_text(operands), operands.size());
  operands.push_back(slot);
  e.code.ptx(text, operands);
  e.code.ptx("cp.async.bulk.commit_group;", {});
}

/// Whether every copy out ends at the last slot, so that the first is always the one that has waited longest.
bool fill_slots_in_turn(const Emitter& e, int bytes, int slots) {
  return std::ranges::all_of(e.structure.ops(), [&](OpId id) {
    const Op& op = e.kernel[id];
    if (op.code != Opcode::CopyOut) return true;
    const Value& piece = e.kernel[op.operands.back()];
    const int count = analysis::pieces_of(op).size(Axis::Register);
    return analysis::slot_bytes(piece.type.element, piece.layout) == bytes && count % slots == 0;
  });
}

}  // namespace

void emit_tma_load(Emitter& e, OpId id) {
  const Op& op = e.kernel[id];
  PerDim sizes = analysis::sizes_of(e.kernel, e.kernel.type(op.operands.back()).dims);
  const std::vector<Factor>& halves = e.kernel[op.operands.back()].layout[Axis::Block];
  for (const Factor& half : halves) sizes[half.dim] = half.stride;
  e.threads.in_one_thread([&] {
    // Threads fill this channel at other steps, so nothing has announced the bytes.
    if (e.kernel.channels[op.attributes.channel].tma_bytes == 0) {
      e.code.ptx(
          fmt::format("mbarrier.expect_tx.shared.b64 [$0], {};", analysis::tile_bytes(e.kernel[op.operands.back()])),
          {full_barrier(e, op.attributes.channel)});
    }
    const auto alone = [&] {
      Origin origin;
      if (!halves.empty()) e.threads.advance(origin, halves, rank_in_pair(e));
      for (const Point& corner : box_corners(sizes, op.attributes.transfer.box))
        load_box(e, id, {origin, corner}, nullptr);
    };
    if (!op.attributes.transfer.multicast) return alone();
    // A multicast to just this block is slower than a plain load.
    Word has_peers =
        e.code.CreateICmpUGT(e.code.special_register("cluster.nctarank", e.kernel.team.neighbours + 1), e.code.i32(1));
    e.code.when(has_peers, [&] { load_shares(e, id, sizes); });
    e.code.when(e.code.CreateNot(has_peers), alone);
  });
}

void warm_cache(Emitter& e, OpId id) {
  const Op& op = e.kernel[id];
  const PerDim sizes = analysis::sizes_of(e.kernel, e.kernel.type(op.operands.back()).dims);
  for (const Point& corner : box_corners(sizes, op.attributes.transfer.box)) {
    const Words operands = box_operands(e, id, {{}, corner});
    e.code.ptx(fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global {};", operands.size() - 1, box_text(operands)),
               operands);
  }
}

void emit_copy_out(Emitter& e, OpId id) {
  Code& code = e.code;
  const Op& op = e.kernel[id];
  const Layout& layout = op.attributes.layout;
  const Value& piece = e.kernel[op.operands.back()];
  const int bytes = analysis::slot_bytes(piece.type.element, piece.layout);
  const int own_bytes = e.kernel.buffers[analysis::buffer_of(e.kernel, op.operands.back())].bytes / e.kernel.team.waves;
  const int slots = own_bytes / bytes;
  const bool cycles = fill_slots_in_turn(e, bytes, slots);

  const Layout within = analysis::within_piece(op);
  const Layout pieces = analysis::pieces_of(op);
  const Transfer transfer = analysis::shared_transfer(within, piece, true);

  code.when(e.threads.owns(layout), [&] {
    const Origin origin = e.threads.origin(layout);
    const Origin wave_origin = e.threads.origin(pieces);
    Word own_slots = code.CreateNUWAdd(e.values.scalar(op.operands.back()),
                                       code.CreateNUWMul(e.threads.wave(), code.i32(own_bytes)));
    int index = 0;
    const auto send = [&](const Point& corner) {
      if (index == 0 || index >= slots || cycles) {
        code.ptx(fmt::format("cp.async.bulk.wait_group.read {};", index == 0 && !cycles ? 0 : slots - 1), {});
        code.ptx("bar.warp.sync 0xffffffff;", {});
      }
      Word slot = code.CreateNUWAdd(own_slots, code.i32(int64_t{index % slots} * bytes));
      SharedTransfer(e, piece, slot, within, transfer).write([&](const Point& point) {
        return e.values.at(op.operands[kDataOperand], {origin, corner + point});
      });
      emit_proxy_fence(e, FencedMemory::Shared);
      code.ptx("bar.warp.sync 0xffffffff;", {});
      e.threads.in_one_lane([&] { send_piece(e, id, {wave_origin, corner}, slot); });
    };
    for (const Point& corner : register_points(pieces)) {
      code.when(e.values.at(op.operands[kMaskOperand], {wave_origin, corner}), [&] { send(corner); });
      ++index;
    }
  });
}

}  // namespace tkw::lower
