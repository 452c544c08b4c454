// Routes exchanges between threads through shared memory, and the results of products out through TMA.
//
// Requires layouts. Guarantees that no `Relayout` is left.
//
//     %y = relayout %x        becomes     shared_store %x, %tile
//                                         %y = shared_load %tile
//     store %acc param(c)                 copy_out %acc, %piece param(c) method(tma)

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/collisions.h"
#include "compiler/analysis/interior.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/mappable.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/memory/tma.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/remarks.h"
#include "compiler/support/arithmetic.h"

namespace tkw::passes {
namespace {

constexpr int kPieceBytes = 2048;
constexpr int kRowBytes = 128;
constexpr Obstacle kNoBox = {"a wave's part of the tile is no box",
                             "subscript each dimension by a position plus a scalar"};

ValueId through_shared(Builder& b, ValueId value, const Layout& from, const Layout& to) {
  const Type type = b.kernel.type(value);
  const ValueId tile = store_shared(b, value, from, exchange_layout(b.kernel, type, from, to));
  return in_registers(b.kernel, b.value(Opcode::SharedLoad, {tile}, type), to);
}

/// The side along `dim` of the largest box, up to `most`, that one wave holds all of and that has all its lanes in it.
int piece_side(const Kernel& kernel, const Layout& layout, DimId dim, int most) {
  int own = kernel[dim].padded;
  int lanes = 1;
  for (const Axis axis : kThreadAxes) {
    for (const Factor& factor : layout[axis]) {
      if (factor.dim != dim) continue;
      if (axis == Axis::Lane) lanes = std::max(lanes, factor.stride * factor.size);
      if (axis != Axis::Lane) own = std::min(own, factor.stride);
    }
  }
  int side = lanes;
  while (2 * side <= most && own % (2 * side) == 0) side *= 2;
  return own % side == 0 ? side : 0;
}

class Mover {
 public:
  Mover(Kernel& kernel, Context& context)
      : kernel_(kernel), context_(context), structure_(kernel), indexing_(kernel, context.known), b_(kernel) {}

  void run() {
    b_.run([&](OpId id) {
      const Op& op = kernel_[id];
      if (op.code == Opcode::Relayout) return b_.replace(op.result(), exchange(id));
      if (writes_global(op.code) && !is_ordering(op) && try_copy_out(id)) return;
      b_.keep(id);
      if (is_ordering(op)) share_old_values(op);
    });
  }

 private:
  /// A barrier that orders a cluster's memory is slow. So a small tile that crosses between blocks once, in whole
  /// words, goes by a channel: each block counts the bytes that reach it.
  ValueId exchange(OpId id) {
    const ValueId value = kernel_[id].operands[0];
    const Type type = kernel_.type(value);
    remark_exchange(kernel_, context_, value);
    const Layout& from = kernel_[value].layout;
    const Layout& to = kernel_[kernel_[id].result()].layout;
    const int64_t bytes = volume_of(kernel_, type.dims) * shared_bytes_of(type.element);
    const Directive* grid = find_directive(kernel_, Directive::Kind::Grid);
    const bool once = !structure_.loop_of(id) && (grid == nullptr || grid->word != "persistent");
    if (from.dims(Axis::Block).empty() || !once || bits_of(type.element) < 32 || bytes > kPieceBytes) {
      return through_shared(b_, value, from, to);
    }
    const ValueId tile = store_shared(b_, value, from, exchange_layout(kernel_, type, from, to));
    const BufferId barriers = kernel_.buffers.add({.name = "barriers", .alignment = 8});
    const ChannelId channel = kernel_.channels.add(
        {.tiles = {buffer_of(kernel_, tile)}, .barriers = barriers, .tma_bytes = static_cast<int>(bytes)});
    kernel_[kernel_[b_.block].ops.back()].attributes.channel = channel;
    const ValueId arrived = b_.value(Opcode::Wait, {}, type, {.channel = channel});
    copy_placement(kernel_, arrived, tile);
    return in_registers(kernel_, b_.value(Opcode::SharedLoad, {arrived}, type), to);
  }

  /// Of the threads that hold an element, only one updates it. The others learn the old value from that one.
  void share_old_values(const Op& atomic) {
    const Layout& layout = atomic.attributes.layout;
    const bool replicated = std::ranges::any_of(kThreadAxes, [&](Axis axis) { return layout.replicated(axis); });
    if (!replicated && !kernel_.type(atomic.result()).is_scalar()) return;
    const ValueId shared = through_shared(b_, atomic.result(), layout, layout);
    const std::vector<OpId>& ops = kernel_[b_.block].ops;
    kernel_[ops[ops.size() - 2]].attributes.remote = kernel_.team.blocks > 1;
    b_.replace(atomic.result(), shared);
  }

  /// Nothing orders an asynchronous write with the workgroup's other accesses, so there must be none that it could
  /// meet.
  bool can_write_late(OpId id) {
    const Op& op = kernel_[id];
    const ParamId tensor = op.attributes.param;
    const std::vector<ParamId> apart = apart_if_mappable(kernel_, tensor);
    for (const OpId other : structure_.ops()) {
      if (is_ordering(kernel_[other])) return false;
      const ParamId theirs = kernel_[other].attributes.param;
      if (other == id || !is_access(kernel_[other].code) || !may_alias(kernel_, tensor, theirs) ||
          std::ranges::count(apart, theirs) > 0)
        continue;
      if (never_collide(kernel_, structure_, indexing_, id, other)) continue;
      if (writes_global(kernel_[other].code) || !is_stable(kernel_, structure_, other)) return false;
    }
    return op.code == Opcode::Atomic || has_own_tile_each_step(kernel_, structure_, id) ||
           never_collide(kernel_, structure_, indexing_, id, id);
  }

  /// How one piece of a wave's part of the tile lies in shared memory.
  std::optional<Layout> piece_layout(const Op& op) {
    const Layout& layout = op.attributes.layout;
    const DimId row = memory_order(kernel_, context_.known, indexing_, op)[0];
    const DimSet lane_dims = layout.dims(Axis::Lane);
    if (layout.replicated(Axis::Lane) || !lane_dims.contains(row) || lane_dims.size() > 2) return std::nullopt;
    const int bytes = shared_bytes_of(kernel_[op.attributes.param].element);
    const int width = piece_side(kernel_, layout, row, kRowBytes / bytes);
    if (width == 0) return std::nullopt;
    Layout piece;
    piece[Axis::Offset] = {{row, width, 1}};
    for (const DimId other : lane_dims - DimSet{row}) {
      const int height = piece_side(kernel_, layout, other, std::max(8, kPieceBytes / (width * bytes)));
      if (height == 0) return std::nullopt;
      piece[Axis::Offset].push_back({other, height, 1});
      if (height % 8 == 0 && width * bytes >= 32 && width * bytes <= kRowBytes) piece.swizzle_bytes = width * bytes;
    }
    return piece;
  }

  /// Builds the `CopyOut` that replaces a write, or says why there is none.
  std::optional<Obstacle> copy_out(OpId id) {
    const Op& op = kernel_[id];
    const Element element = kernel_[op.attributes.param].element;
    const bool summable = element == Element::F32 || element == Element::F16 || element == Element::BF16 ||
                          element == Element::I32 || element == Element::U32;
    if (op.code == Opcode::Atomic && (op.attributes.combiner != Opcode::Add || !summable))
      return Obstacle{"TMA cannot combine its type that way"};
    if (bits_of(element) < 8) return Obstacle{"its elements have 4 bits"};
    if (kernel_[op.attributes.param].dims.size() < 2)
      return Obstacle{"it has one axis, which may not end on a multiple of 16 bytes"};
    if (!can_write_late(id))
      return Obstacle{"the kernel accesses its elements again", "write each tile once, and read another tensor"};
    const auto in_threads = [&](ValueId index) { return kernel_[index].home == Home::Registers; };
    const std::optional<Layout> piece = span_of(kernel_, op).empty() ? std::nullopt : piece_layout(op);
    if (!piece || std::ranges::any_of(indices_of(op), in_threads)) return kNoBox;
    // TMA takes no mask and no negative coordinate, so tiles that might need either are left to the threads.
    ValueId mask = op.operands[kMaskOperand];
    for (const ValueId index : indices_of(op)) {
      if (indexing_.range(index).min < 0)
        mask = b_.apply(Opcode::And, {mask, b_.apply(Opcode::Le, {b_.i64(0), index})});
    }
    const Interior interior = interior_of(b_, indexing_, mask);
    if (!conjuncts_of(kernel_, interior.rest).empty()) return kMasked;
    Op copy = op;
    copy.operands[kMaskOperand] = b_.boolean(true);
    const TmaFit fit = fit_tma(kernel_, context_, indexing_, copy, *piece);
    if (!fit.transfer) return fit.obstacle;
    if (box_bytes(*fit.transfer, element) != tile_bytes(element, *piece)) return kNoBox;

    copy.operands.push_back(slots_for(element, *piece));
    copy.attributes.combines = op.code == Opcode::Atomic;
    copy.attributes.transfer = *fit.transfer;
    copy.code = Opcode::CopyOut;
    const auto just = [&](OpId only) {
      return [this, only](std::span<const ValueId>) {
        b_.append(only);
        return std::vector<ValueId>();
      };
    };
    const OpId whole = kernel_.ops.add(std::move(copy));
    if (conjuncts_of(kernel_, mask).empty()) {
      b_.append(whole);
    } else {
      b_.branch(interior.inside, just(whole), just(id));
    }
    return std::nullopt;
  }

  /// A wave finishes one copy out before it stages another, so they all use the same slots.
  ValueId slots_for(Element element, const Layout& piece) {
    const ValueId slots = new_shared_tile(b_, {element, piece.dims(Axis::Offset)}, piece, "pieces on their way out");
    const BufferId own = buffer_of(kernel_, slots);
    const Buffer needed = kernel_.buffers[own];
    const int each = pieces_ ? kernel_.buffers[pieces_].bytes / kernel_.team.waves : 0;
    if (!pieces_) pieces_ = own;
    Buffer& common = kernel_.buffers[pieces_];
    common.alignment = std::max(common.alignment, needed.alignment);
    common.bytes = static_cast<int>(round_up(std::max(each, needed.bytes), common.alignment)) * kernel_.team.waves;
    kernel_[kernel_[slots].def].attributes.buffer = pieces_;
    return slots;
  }

  /// Returns whether a `CopyOut` took the place of the write.
  bool try_copy_out(OpId id) {
    const Op& op = kernel_[id];
    const Parameter& tensor = kernel_[op.attributes.param];
    const Directive* asked = find_directive(kernel_, Directive::Kind::Copy, tensor.name);
    if (asked != nullptr && asked->word == "tma" && tensor.access == Access::Out) {
      if (const std::optional<Obstacle> obstacle = copy_out(id))
        refuse(*asked, fmt::format("TMA cannot store `{}`: {}", tensor.name, obstacle->cause));
      return true;
    }
    if (asked != nullptr || find_directive(kernel_, Directive::Kind::Vector, tensor.name) != nullptr ||
        !context_.target.tma || !is_fragment_layout(kernel_, structure_, op.attributes.layout)) {
      return false;
    }
    const bool allowed = context_.choices.allow("store through TMA", {Diag::SharedMemoryExceeded});
    const std::optional<Obstacle> obstacle = allowed ? copy_out(id) : kNoRoom;
    if (obstacle) remark_no_tma(kernel_, context_, op, *obstacle);
    return !obstacle;
  }

  Kernel& kernel_;
  Context& context_;
  Structure structure_;
  Indexing indexing_;
  Rewriter b_;
  BufferId pieces_;
};

}  // namespace

void movement(Kernel& kernel, Context& context) { Mover(kernel, context).run(); }

}  // namespace tkw::passes
