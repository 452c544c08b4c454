#include "compiler/passes/distribute/block_pairs.h"

#include <algorithm>

#include "compiler/analysis/grid_dependence.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/analysis/tensor_memory.h"
#include "compiler/ir/aliasing.h"
#include "compiler/passes/memory/tma.h"

namespace tkw::passes {
namespace {

/// `layout`, with the upper half of `dim` in another block.
std::optional<Layout> halved(Layout layout, DimId dim) {
  std::vector<Factor>& offsets = layout[Axis::Offset];
  const auto top = std::ranges::find(offsets.rbegin(), offsets.rend(), dim, &Factor::dim);
  // A panel's width is its swizzle's.
  if (&*top == offsets.data() || top->size % 2 != 0) return std::nullopt;
  top->size /= 2;
  layout[Axis::Block] = {{dim, 2, top->size * top->stride}};
  std::erase_if(offsets, [](const Factor& factor) { return factor.size == 1; });
  return layout;
}

class Pairer {
 public:
  Pairer(Kernel& kernel, Context& context)
      : kernel_(kernel),
        context_(context),
        structure_(kernel),
        dependence_(kernel, structure_),
        indexing_(kernel, context.known) {
    for (const OpId id : structure_.copies_in()) copies_.emplace(buffer_of(kernel, kernel[id].operands.back()), id);
  }

  DimId run(DimId asked) {
    if (!std::ranges::all_of(structure_.ops(), [&](OpId id) { return allows(id); })) return {};
    const auto dim = std::ranges::find_if(
        kernel_.grid, [&](DimId each) { return !differing_.contains(each) && (!asked || each == asked); });
    if (dim == kernel_.grid.end() ||
        context_.choices.pick("two-block products", {1, 0}, {}, std::vector<int64_t>()) == 0)
      return {};
    for (const auto& [tile, half] : halves_) {
      Op& copy = kernel_[half.copy];
      kernel_.channels[copy.attributes.channel].tma_bytes -= tile_bytes(kernel_[tile]) / 2;
      kernel_[tile].layout = kernel_[copy.operands.back()].layout = half.layout;
      kernel_.buffers[buffer_of(kernel_, tile)].bytes = slot_bytes(kernel_.type(tile).element, half.layout);
      copy.attributes.transfer = half.transfer;
    }
    kernel_.team.neighbours = 2;
    kernel_.team.paired = true;
    return *dim;
  }

 private:
  struct Half {
    OpId copy;
    Layout layout;
    Transfer transfer;
  };

  /// After an odd number of workgroups, a spare block repeats the last and writes nothing. So it must read nothing that
  /// changes.
  bool allows(OpId id) {
    const Op& op = kernel_[id];
    if (is_access(op.code) && (op.code == Opcode::CopyIn || !op.results.empty()))
      return is_constant(kernel_, op.attributes.param);
    if (!in_tensor_memory(op)) return true;
    const Product& product = op.attributes.product;
    const int multiple = is_integer(kernel_.type(op.operands[1]).element) ? 32 : 16;
    if (product.shape.m != kTensorLanes || product.shape.n != kernel_[product.n].padded ||
        product.shape.n % multiple != 0 || std::ssize(op.operands) > kAllPresentOperand ||
        !is_only_multiplied(op.operands[0]) || !is_only_multiplied(op.operands[1]))
      return false;
    differing_ |= dependence_.of_control(id);
    return can_halve(op.operands[1], product.n);
  }

  /// Whether TMA fills its slot for products alone. Only the first block of the pair then needs to wait for that.
  bool is_only_multiplied(ValueId tile) {
    const Op& wait = kernel_.def(tile);
    if (wait.code != Opcode::Wait || kernel_.channels[wait.attributes.channel].tma_bytes == 0) return false;
    differing_ |= dependence_.of_control(kernel_[tile].def);
    return std::ranges::all_of(wait.results, [&](ValueId each) {
      return copies_.count(buffer_of(kernel_, each)) == 1 &&
             std::ranges::all_of(structure_.users(each), [&](OpId user) { return in_tensor_memory(kernel_[user]); });
    });
  }

  bool can_halve(ValueId tile, DimId dim) {
    const auto takes_otherwise = [&](OpId user) {
      return kernel_[user].operands[0] == tile || kernel_[user].attributes.product.n != dim;
    };
    const OpId id = copies_.find(buffer_of(kernel_, tile))->second;
    const Op& copy = kernel_[id];
    const std::optional<Layout> layout = halved(kernel_[tile].layout, dim);
    if (!layout || std::ranges::any_of(structure_.users(tile), takes_otherwise)) return false;
    const TmaFit fit = fit_tma(kernel_, context_, indexing_, copy, *layout);
    if (fit.transfer) halves_[tile] = {id, *layout, *fit.transfer};
    differing_ |= dependence_.of(std::span(copy.operands).first(copy.operands.size() - 1));
    return fit.transfer.has_value();
  }

  Kernel& kernel_;
  Context& context_;
  Structure structure_;
  GridDependence dependence_;
  Indexing indexing_;
  std::multimap<BufferId, OpId> copies_;
  std::map<ValueId, Half> halves_;
  DimSet differing_;  ///< Neighbours along these differ in their products' number, or in a B.
};

}  // namespace

DimId pair_neighbours(Kernel& kernel, Context& context, DimId asked) {
  if (kernel.team.producer_waves == 0 || !uses_tensor_memory(kernel)) return {};
  return Pairer(kernel, context).run(asked);
}

}  // namespace tkw::passes
