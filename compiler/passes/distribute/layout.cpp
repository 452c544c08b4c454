// Says which thread holds which element, starting from the products and then from the accesses to memory.
//
// Requires instructions, padding and shared tiles. Guarantees a layout for each tile in registers, and a `Relayout`
// where two differ.
//
//     %x: f32[M, N] = load …      becomes     %x: f32[M, N] in registers <register(N:4x1) lane(N:32x4) wave(M:8x1)>

#include <algorithm>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/distribute/class_layouts.h"
#include "compiler/passes/distribute/coalescing.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

constexpr int kSectorBits = 256;
constexpr int kNibblesInWord = 8;

class LayoutAssigner {
 public:
  LayoutAssigner(Kernel& kernel, Context& context)
      : kernel_(kernel),
        context_(context),
        structure_(kernel),
        classes_(kernel, structure_),
        indexing_(kernel, context.known),
        layouts_(choose_class_layouts(kernel, context, structure_, classes_, indexing_)),
        b_(kernel, kernel.body) {}

  void run() {
    for (const OpId id : structure_.ops()) assign(id);
    for (const auto& [use, layout] : needs_) satisfy(use, layout);
  }

 private:
  void assign(OpId id) {
    Op& op = kernel_[id];
    for (const Carried& carried : carried_by(kernel_, id)) {
      if (!classes_.is_stored(carried.result)) continue;
      const Layout& layout = layouts_.at(classes_.of(carried.result));
      in_registers(kernel_, carried.result, layout);
      for (const ValueId argument : carried.arguments) in_registers(kernel_, argument, layout);
      for (const Use source : carried.sources) needs_.emplace_back(source, layout);
    }
    if (op.code == Opcode::WaveReduce) op.attributes.layout = in_each_wave(span_of(kernel_, op));
    if (!needs_threads(kernel_, classes_, op)) return;

    const Layout layout = layout_of(id);
    if (!is_elementwise(op.code)) op.attributes.layout = layout;
    if (op.code == Opcode::SharedStore) op.attributes.remote = !layout.dims(Axis::Block).empty();
    for (const ValueId result : op.results) in_registers(kernel_, result, project(layout, kernel_.type(result).dims));
    for (const ValueId& operand : local_operands(op)) {
      needs_.emplace_back(Use{id, static_cast<int>(&operand - op.operands.data())},
                          project(layout, kernel_.type(operand).dims));
    }
    if (op.code == Opcode::Mma) needs_.emplace_back(Use{id, 0}, operand_layout(kernel_, op, Fragment::A));
    for (int side = 0; side < std::ssize(block_scales_of(op)); ++side)
      needs_.emplace_back(Use{id, kFirstScaleOperand + side}, scale_layout(kernel_, op, side));
  }

  Layout in_each_wave(DimSet dims) const {
    std::vector<DimId> order;
    for (const DimId dim : dims) order.insert(order.begin(), dim);
    Layout layout = blocked(order, sizes_of(kernel_, dims), 1, kLanes, 1, 1);
    layout[Axis::Wave].push_back({.size = kernel_.team.waves});
    layout[Axis::Block].push_back({.size = kernel_.team.blocks});
    return complete(std::move(layout), sizes_of(kernel_, dims)).value();
  }

  /// Two threads cannot share a byte of a packed tile.
  Layout in_whole_bytes(const Value& tile, const Layout& common) const {
    if (!is_packed(tile.layout)) return common;
    std::vector<DimId> order = {tile.layout[Axis::Register][0].dim};
    if (run_length(common, Axis::Register, order[0]) % 2 == 0) return common;
    for (const DimId dim : tile.type.dims - DimSet{order[0]}) order.push_back(dim);
    return spread(kernel_, order, kNibblesInWord, {}, {});
  }

  Layout layout_of(OpId id) {
    const Op& op = kernel_[id];
    if (op.code == Opcode::Mma) return accumulator_layout(kernel_, op);
    const Layout& common = layouts_.at(classes_.of(id));
    if (op.code == Opcode::SharedStore) return in_whole_bytes(kernel_[op.operands[1]], common);
    if (!is_access(op.code)) return common;
    const Directive* asked = find_directive(kernel_, Directive::Kind::Vector, kernel_[op.attributes.param].name);
    if (asked == nullptr && !wastes_sectors(id, common)) return common;
    const Layout own = coalesced_layout(kernel_, context_.known, indexing_, op);
    const DimId row = memory_order(kernel_, context_.known, indexing_, op)[0];
    const auto allows_vector = [&](const Layout& layout) {
      return run_length(layout, Axis::Register, row) % amount_of(*asked) == 0;
    };
    if (asked != nullptr && !allows_vector(common) && allows_vector(own)) return own;
    if (!wastes_sectors(id, common)) return common;
    const bool worthwhile = wave_run(own, row) >= 4 * wave_run(common, row) &&
                            context_.choices.allow("coalesce through shared memory", {Diag::SharedMemoryExceeded});
    return worthwhile ? own : common;
  }

  /// Whether the lanes of a wave touch a little of many sectors, in a tile large enough for that to matter.
  bool wastes_sectors(OpId id, const Layout& layout) {
    const Op& access = kernel_[id];
    const DimId row = memory_order(kernel_, context_.known, indexing_, access)[0];
    const std::optional<int> axis = context_.known.fastest_axis(access.attributes.param);
    if (!axis || layout.replicated(Axis::Lane) || kernel_.team.blocks > 1) return false;
    if (indexing_.step_in_runs(indices_of(access)[*axis], row, kernel_[row].padded) != 1) return false;
    // The L1 cache keeps a sector for the loads of the rest of its short rows.
    if (has_short_rows(kernel_, context_.known, indexing_, access) &&
        wave_run(layout, memory_order(kernel_, context_.known, indexing_, access)[1]) >= kLanes)
      return false;
    // The fragments of a product fill half a sector at worst. That is worth staging only a last store for, in the
    // memory of rings that have drained, where rows are known to be contiguous and TMA will not do it.
    const bool ends_kernel = access.code == Opcode::Store && structure_.loop_depth(id) == 0;
    const TensorFacts& facts = context_.known.tensor(access.attributes.param);
    const bool gains = ends_kernel && facts.contiguous && !(context_.target.tma && facts.mappable);
    if (is_fragment_layout(kernel_, structure_, layout) && !gains) return false;
    return wave_run(layout, row) * bits_of(kernel_[access.attributes.param].element) < kSectorBits;
  }

  void satisfy(Use use, const Layout& layout) {
    ValueId& operand = kernel_[use.op].operands[use.operand];
    if (kernel_[operand].home != Home::Registers || kernel_[operand].layout == layout) return;
    ValueId& converted = conversions_[{operand, layout}];
    if (!converted) insert_after(b_, structure_, operand, [&] { converted = convert(operand, layout); });
    operand = converted;
  }

  ValueId convert(ValueId value, const Layout& layout) {
    // Reading again is cheaper than an exchange, if it needs nothing from the threads that read first.
    const Op& def = kernel_.def(value);
    const auto from_threads = [&](ValueId operand) { return kernel_[operand].home == Home::Registers; };
    const bool rereadable =
        def.code == Opcode::SharedLoad || (def.code == Opcode::Load && !wastes_sectors(kernel_[value].def, layout));
    if (rereadable && std::ranges::none_of(def.operands, from_threads)) {
      Op& again = kernel_[Cloner(b_).clone(kernel_[value].def)];
      again.attributes.layout = layout;
      return in_registers(kernel_, again.result(), layout);
    }
    return in_registers(kernel_, b_.value(Opcode::Relayout, {value}, kernel_.type(value)), layout);
  }

  Kernel& kernel_;
  Context& context_;
  Structure structure_;
  LayoutClasses classes_;
  Indexing indexing_;
  std::map<int, Layout> layouts_;
  Builder b_;
  std::vector<std::pair<Use, Layout>> needs_;
  std::map<std::pair<ValueId, Layout>, ValueId> conversions_;
};

}  // namespace

void layout(Kernel& kernel, Context& context) {
  LayoutAssigner(kernel, context).run();
  remove_dead_code(kernel);
}

}  // namespace tkw::passes
