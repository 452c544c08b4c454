// Allocating tensor memory, and moving tiles between it and registers. Those hold the same fragments as for `wgmma`.
#include <fmt/format.h>

#include <bit>

#include "compiler/lower/families/family.h"
#include "compiler/lower/neighbourhood.h"
#include "compiler/lower/shared_access.h"

namespace tkw::lower {
namespace {

/// The most registers of one instruction, which takes them side by side.
constexpr int kMostRegisters = 32;

int group_size(const Emitter& e) { return e.kernel.team.paired ? 2 : 1; }

/// The part of a tile that one instruction moves: 16 rows, and so many fragments along them.
struct Stretch {
  Point corner;
  int fragments = 0;
  int offset = 0;  ///< From the wave's first address.
};

/// How a wave reaches the part of a slot that `layout` gives it, in fragments of `width` elements along the rows.
class WaveView {
 public:
  WaveView(Emitter& e, ValueId slot, const Layout& layout, int width) {
    Code& code = e.code;
    const Value& tile = e.kernel[slot];
    const DimId along = tile.layout[Axis::Offset][0].dim;
    const Factor rows = tile.layout[Axis::Offset][1];
    // An instruction of 64 rows takes the first 16 lanes of each quarter.
    const int upper_lanes = rows.stride == kTensorLanes ? kWaveRows : 0;
    Layout waves;
    waves[Axis::Wave] = layout[Axis::Wave];
    const Origin origin = e.threads.origin(waves);
    const auto coordinate = [&](DimId dim) { return e.threads.coordinate({origin, {}}, dim); };
    Word quarter = code.CreateNUWMul(code.CreateURem(e.threads.wave(), code.i32(kGroupWaves)), code.i32(kLanes));
    Word lane = code.CreateOr(quarter, code.CreateAnd(coordinate(rows.dim), upper_lanes));
    Word column = code.CreateLShr(linear_offset(code, tile, coordinate), 2);
    address = code.CreateNUWAdd(e.values.scalar(slot), code.CreateOr(code.CreateShl(lane, 16), column));

    std::map<Point, int> lengths;
    for (const Point& point : register_points(layout)) {
      if (point[rows.dim] % kWaveRows == 0 && point[along] % width == 0) ++lengths[moved(point, along, -point[along])];
    }
    for (const auto& [first, length] : lengths) {
      for (int done = 0; done < length; done += stretches.back().fragments) {
        const Point corner = moved(first, along, done * width);
        stretches.push_back({corner,
                             static_cast<int>(std::bit_floor<unsigned>(std::min(length - done, kMostRegisters / 4))),
                             ((corner[rows.dim] & upper_lanes) << 16) + (linear_offset(tile, corner) / 4)});
      }
    }
  }

  Word address = nullptr;
  std::vector<Stretch> stretches;
};

Words load_sums(Emitter& e, ValueId slot, const Value& result) {
  constexpr int kWidth = 8;
  Code& code = e.code;
  const std::vector<Factor>& offsets = e.kernel[slot].layout[Axis::Offset];
  const WaveView view(e, slot, result.layout, kWidth);
  llvm::Type* type = is_float(result.type.element) ? code.getFloatTy() : code.getInt32Ty();
  Words sums(result.layout.size(Axis::Register));
  code.ptx("tcgen05.fence::after_thread_sync;", {});
  for (const auto& [corner, fragments, offset] : view.stretches) {
    const std::vector<Point> points = register_points(fragment_layout(Fragment::Accumulator, {.n = fragments * kWidth},
                                                                      Element::F32, offsets[1].dim, offsets[0].dim));
    const Words words = code.ptx(fmt::format("tcgen05.ld.sync.aligned.16x256b.x{}.b32 {}, [${}+{}];", fragments,
                                             operand_list(0, points.size()), points.size(), offset),
                                 {&view.address, 1}, std::vector(points.size(), type));
    for (size_t i = 0; i < points.size(); ++i)
      sums[position_of(result.layout, Axis::Register, corner + points[i])] = words[i];
  }
  code.ptx("tcgen05.wait::ld.sync.aligned;", {});
  code.ptx("tcgen05.fence::before_thread_sync;", {});
  return sums;
}

void store_operand(Emitter& e, const Op& op) {
  const Product& product = op.attributes.product;
  const Element element = e.kernel.type(op.operands[0]).element;
  const std::vector<Point> points =
      register_points(fragment_layout(Fragment::A, product.shape, element, product.m, product.k));
  const Vector vector(e, element, static_cast<int>(points.size()));
  const WaveView view(e, op.operands[1], op.attributes.layout, product.shape.k);
  const Origin origin = e.threads.origin(op.attributes.layout);
  for (const auto& [corner, fragments, offset] : view.stretches) {
    Words operands = {view.address};
    for (int i = 0; i < fragments; ++i) {
      Words elements;
      for (const Point& point : points)
        elements.push_back(
            e.values.at(op.operands[0], {origin, moved(corner, product.k, i * product.shape.k) + point}));
      for (Word word : vector.pack(elements)) operands.push_back(word);
    }
    e.code.ptx(fmt::format("tcgen05.st.sync.aligned.16x128b.x{}.b32 [$0+{}], {};", 2 * fragments, offset,
                           operand_list(1, operands.size() - 1)),
               operands);
  }
}

/// Each of four waves stores them all in its own quarter, for 128 rows and four blocks at a time.
void store_scales(Emitter& e, const Op& op) {
  const Value& tile = e.kernel[op.operands[1]];
  const Factor rows = tile.layout[Axis::Offset][1];
  const Factor words = tile.layout[Axis::Offset][2];
  const Origin origin = e.threads.origin(op.attributes.layout);
  Word address = e.code.CreateNUWAdd(e.values.scalar(op.operands[1]),
                                     e.code.CreateNUWMul(e.threads.wave(), e.code.i32(kLanes << 16)));
  for (int block = 0; block < words.size * words.stride; block += words.stride) {
    for (int first = 0; first < rows.size * rows.stride; first += kTensorLanes) {
      Words operands = {address};
      for (int row = first; row < first + kTensorLanes; row += kLanes)
        operands.push_back(scale_word(e, op.operands[0], words.dim, {origin, moved({}, rows.dim, row)}, block));
      const int column = linear_offset(tile, moved(moved({}, rows.dim, first), words.dim, block)) / 4;
      e.code.ptx(fmt::format("tcgen05.st.sync.aligned.32x32b.x4.b32 [$0+{}], {};", column, operand_list(1, 4)),
                 operands);
    }
  }
}

Word address_of_columns(Emitter& e) {
  if (e.kernel.team.tensor_columns == e.target.tensor_columns) return e.code.i32(0);
  return e.code.from_first_lane(
      load_shared(e, e.buffer_address(e.kernel.team.tensor_address), Vector(e, Element::U32, 1))[0]);
}

}  // namespace

void open_tensor_memory(Emitter& e) {
  const Team& team = e.kernel.team;
  if (team.tensor_columns == 0) return;
  e.code.when(e.code.CreateIsNull(e.threads.wave()), [&] {
    e.code.ptx(fmt::format("tcgen05.alloc.cta_group::{}.sync.aligned.shared::cta.b32 [$0], {};", group_size(e),
                           team.tensor_columns),
               {e.buffer_address(team.tensor_address)});
    e.code.ptx(fmt::format("tcgen05.relinquish_alloc_permit.cta_group::{}.sync.aligned;", group_size(e)), {});
  });
  emit_team_barrier(e);
  e.tensor_base = address_of_columns(e);
  // Any sooner, the next kernel could take the columns, and hold them while it waits for this one.
  if (e.setting.has_neighbours) start_stage(e.code, e.entry);
}

void close_tensor_memory(Emitter& e) {
  const Team& team = e.kernel.team;
  if (team.tensor_columns == 0) return;
  if (team.producer_waves == 0) close_channels(e, e.kernel.body);
  e.code.ptx("bar.warp.sync 0xffffffff;", {});
  team.paired ? emit_barrier(e, Reach::Cluster) : emit_team_barrier(e);
  e.code.when(e.code.CreateIsNull(e.threads.wave()), [&] {
    e.code.ptx(
        fmt::format("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 $0, {};", group_size(e), team.tensor_columns),
        {address_of_columns(e)});
  });
}

Word rank_in_pair(Emitter& e) { return e.code.special_register("cluster.ctarank", 2); }

Word in_first_block(Emitter& e, Word barrier) {
  return e.code.pure_ptx("mapa.shared::cluster.u32 $0, $1, 0;", {&barrier, 1}, barrier->getType());
}

Word is_issuing_wave(Emitter& e) {
  Word first = e.code.CreateIsNull(e.threads.wave());
  return e.kernel.team.paired ? e.code.both(first, e.code.CreateIsNull(rank_in_pair(e))) : first;
}

void as_issuer(Emitter& e, const std::function<void()>& body) {
  e.code.when(is_issuing_wave(e), [&] { e.threads.in_one_lane(body); });
}

void arrive_after_products(Emitter& e, Word barrier, bool multicasts) {
  Code& code = e.code;
  const std::string commit =
      fmt::format("tcgen05.commit.cta_group::{}.mbarrier::arrive::one.shared::cluster", group_size(e));
  if (!multicasts && !e.kernel.team.paired) return code.ptx(commit + ".b64 [$0];", {barrier});
  Word blocks = multicasts ? code.special_register("cluster.nctarank", e.kernel.team.neighbours + 1) : code.i32(2);
  Word ranks = code.CreateTrunc(code.CreateSub(code.CreateShl(code.i32(1), blocks), code.i32(1)), code.getInt16Ty());
  code.ptx(commit + ".multicast::cluster.b64 [$0], $1;", {barrier, ranks});
}

void emit_tensor_load(Emitter& e, const Op& await) {
  if (await.results.empty()) return;
  const Value& result = e.kernel[await.result()];
  // A slot with no layout is that of a sum whose products have all folded away.
  Word has_terms = e.code.getInt1(!e.kernel[await.operands[0]].layout[Axis::Offset].empty());
  for (const ValueId operand : await.operands) {
    if (e.kernel.type(operand) == Type{Element::Bool} && e.kernel[operand].home == Home::None)
      has_terms = e.code.both(has_terms, e.values.scalar(operand));
  }
  const Words zeros(result.layout.size(Axis::Register),
                    is_float(result.type.element) ? e.arithmetic.constant(Element::F32, 0.0) : e.code.i32(0));
  e.values.set(await.result(), e.code.when(has_terms, [&] { return load_sums(e, await.operands[0], result); }, zeros));
}

void emit_tensor_store(Emitter& e, const Op& op) {
  Code& code = e.code;
  const bool are_scales = op.attributes.product.scale_block > 0;
  Word stores =
      are_scales ? code.CreateICmpULT(e.threads.wave(), code.i32(kGroupWaves)) : e.threads.owns(op.attributes.layout);
  code.when(stores, [&] {
    code.ptx("tcgen05.fence::after_thread_sync;", {});
    are_scales ? store_scales(e, op) : store_operand(e, op);
    code.ptx("tcgen05.wait::st.sync.aligned;", {});
    code.ptx("tcgen05.fence::before_thread_sync;", {});
  });
}

}  // namespace tkw::lower
