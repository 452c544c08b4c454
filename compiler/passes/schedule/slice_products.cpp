// Cuts a running sum's synchronous product into one for each instruction along K, so that `pipeline` can run the
// last a step late and put copies between the others.
//
// Requires channels. Guarantees that each slice's fragments are read while the slice before is multiplied.
//
//     %acc = mma %a, %b, %c     becomes     %a0, %b0 = fragments 0; %a1, %b1 = fragments 1
//                                           %acc = mma %a1, %b1, (mma %a0, %b0, %c)

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// The last product of a step, if threads load both its operands and it only adds to a running sum. Branches and
/// exchanges between waves would have to run beside the fragments that it holds, so a step with those has none.
OpId product_to_slice(const Kernel& kernel, const Structure& structure, OpId loop) {
  OpId last;
  for (const OpId id : kernel[kernel[loop].regions[0]].ops) {
    const Op& op = kernel[id];
    const bool through_registers =
        op.code == Opcode::CopyIn && op.attributes.transfer.method == Transfer::Method::Plain;
    if (!op.regions.empty() || op.code == Opcode::SharedStore || through_registers) return {};
    if (op.code == Opcode::Mma) last = id;
  }
  if (!last || family_of(kernel[last]).reads_shared || std::ssize(kernel[last].operands) > kAllPresentOperand)
    return {};
  const auto in_shared = [&](ValueId operand) { return kernel[operand].home == Home::Shared; };
  const bool loads_both = std::ranges::all_of(std::span(kernel[last].operands).first(2), in_shared);
  return loads_both && running_sum(kernel, structure, loop, last, last) ? last : OpId();
}

ValueId read_fragments(Builder& b, const Op& whole, Fragment which, DimId slice, int64_t number) {
  Kernel& kernel = b.kernel;
  const ValueId tile = whole.operands[which == Fragment::A ? 0 : 1];
  const DimSet kept = kernel.type(tile).dims & kernel.type(whole.result()).dims;
  const Product& product = whole.attributes.product;
  const Layout layout = operand_layout(kernel, whole, which);
  const ValueId fragments = b.value(Opcode::Fragments, {tile}, {kernel.type(tile).element, kept | DimSet{slice}},
                                    {.number = number, .dims = {slice}, .product = product, .layout = layout});
  kernel[fragments].name = kernel[tile].name;
  return in_registers(
      kernel, fragments,
      project(split_dim(layout, product.k, product.shape.k, slice, product.k).value(), kernel.type(fragments).dims));
}

void slice(Rewriter& b, OpId id) {
  Kernel& kernel = b.kernel;
  const Op& whole = kernel[id];
  const int depth = whole.attributes.product.shape.k;
  const DimId slice = helper_dim(kernel, "slice", depth);
  const int64_t count = volume_of(kernel, span_of(kernel, whole) - kernel.type(whole.result()).dims) / depth;
  const auto read = [&](int64_t number) {
    const ValueId a = read_fragments(b, whole, Fragment::A, slice, number);
    return std::array{a, read_fragments(b, whole, Fragment::B, slice, number)};
  };
  ValueId sum = whole.operands[kAccumulatorOperand];
  std::array next = read(0);
  for (int64_t number = 1; number <= count; ++number) {
    const std::array own = number < count ? std::exchange(next, read(number)) : next;
    Op& part = kernel[Cloner(b).clone(id)];
    part.operands = {own[0], own[1], sum};
    part.attributes.product.k = slice;
    sum = part.result();
  }
  b.replace(whole.result(), sum);
}

}  // namespace

void slice_products(Kernel& kernel, Context& context) {
  if (!knows_any_tensor(kernel, context.known) || find_directive(kernel, Directive::Kind::Delay) != nullptr) return;
  const Structure structure(kernel);
  std::set<OpId> products;
  for (const OpId loop : structure.ops()) {
    if (!is_step_loop(kernel[loop])) continue;
    if (const OpId product = product_to_slice(kernel, structure, loop)) products.insert(product);
  }
  if (products.empty() || !context.choices.allow("lag products", {Diag::RegistersExceeded})) return;
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) { products.contains(id) ? slice(rewriter, id) : rewriter.keep(id); });
}

}  // namespace tkw::passes
