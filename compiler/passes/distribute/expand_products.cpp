// Writes the products that the tensor cores do not take as multiply-adds.
//
// Requires the choice of instructions. Guarantees that every `Mma` left has one.
//
//     %acc = mma %a, %b, %c     becomes     %acc = loop 0, 32, 1, %c { %k, %sum ->
//                                             yield (fma (gather %a, %k), (gather %b, %k), %sum) }

#include <algorithm>
#include <numeric>

#include "compiler/analysis/accesses.h"
#include "compiler/analysis/batch.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/recompute.h"
#include "compiler/analysis/windows.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// A tile of every term, summed. That suits a product with no more terms than an operand has elements, or few.
ValueId sum_of_terms(Builder& b, const Op& op, DimSet contracted) {
  const Element element = b.kernel.type(op.result()).element;
  const ValueId left = b.convert(op.operands[0], element);
  ValueId terms = b.apply(Opcode::Mul, {left, b.convert(op.operands[1], element)});
  if (element == Element::F32 && !contracted.empty() && invariant_dims(b.kernel).empty())
    b.kernel[b.kernel[terms].def].attributes.accuracy = Accuracy::Unrounded;
  for (const ValueId mask : term_masks_of(op))
    terms = b.apply(Opcode::Select, {mask, terms, b.constant(element, int64_t{0})});
  if (!contracted.empty()) terms = b.reduce(Opcode::Add, terms, contracted);
  return b.apply(Opcode::Add, {op.operands[2], terms});
}

/// `sum` plus the outer product that is number `term` along `contracted`, from operands in shared memory.
ValueId add_outer_product(Builder& b, const Op& op, DimSet contracted, ValueId term, ValueId sum) {
  Kernel& kernel = b.kernel;
  const Element element = kernel.type(op.result()).element;
  Attributes attributes;
  std::vector<ValueId> coordinates;
  for (const DimId dim : contracted) {
    const ValueId size = b.i64(kernel[dim].size);
    attributes.dims.push_back(dim);
    coordinates.push_back(b.apply(Opcode::Mod, {term, size}));
    term = b.apply(Opcode::Div, {term, size});
  }
  const auto slice = [&](ValueId tile) {
    const Type type = kernel.type(tile);
    std::vector<ValueId> operands = {b.broadcast(tile, contracted), b.constant(type.element, int64_t{0})};
    operands.insert(operands.end(), coordinates.begin(), coordinates.end());
    return b.value(Opcode::Gather, operands, {type.element, type.dims - contracted}, attributes);
  };
  const ValueId left = b.convert(slice(op.operands[0]), element);
  const ValueId right = b.convert(slice(op.operands[1]), element);
  ValueId next = is_float(element) ? b.apply(Opcode::Fma, {left, right, sum})
                                   : b.apply(Opcode::Add, {b.apply(Opcode::Mul, {left, right}), sum});
  for (const ValueId mask : term_masks_of(op)) {
    std::map<DimId, ValueId> fixed;
    for (size_t i = 0; i < coordinates.size(); ++i) fixed[attributes.dims[i]] = b.convert(coordinates[i], Element::I32);
    next =
        b.apply(Opcode::Select, {is_recomputable(kernel, mask) ? recompute(b, mask, fixed) : slice(mask), next, sum});
  }
  return next;
}

/// Each step adds up to `most` outer products, so that the operands of one can arrive during the one before.
ValueId loop_of_outer_products(Builder& b, const Op& op, DimSet contracted, int64_t most) {
  const int64_t terms = volume_of(b.kernel, contracted);
  const int64_t each = std::gcd(terms, most);
  const ValueId begin = b.i64(0);
  const ValueId end = b.i64(terms / each);
  const auto step = [&](std::span<const ValueId> state) {
    const ValueId first = b.apply(Opcode::Mul, {state[0], b.i64(each)});
    ValueId sum = state[1];
    for (int64_t i = 0; i < each; ++i)
      sum = add_outer_product(b, op, contracted, b.apply(Opcode::Add, {first, b.i64(i)}), sum);
    return std::vector{sum};
  };
  return b.kernel[b.loop(begin, end, b.i64(1), std::array{op.operands[kAccumulatorOperand]}, step)].result();
}

}  // namespace

void expand_products(Kernel& kernel, Context& context) {
  constexpr int64_t kFewTerms = 4096;
  constexpr int64_t kTermsInStep = 16;
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    const Op& op = kernel[id];
    if (op.code != Opcode::Mma || on_tensor_cores(op)) return rewriter.keep(id);
    const DimSet a = kernel.type(op.operands[0]).dims;
    const DimSet b = kernel.type(op.operands[1]).dims;
    const DimSet contracted = (a | b) - kernel.type(op.result()).dims;
    // Each thread holds all the terms of a short sum.
    const int64_t uses = volume_of(kernel, contracted) <= kLongestWindow ? kLongestWindow / 2 : 1;
    const int64_t affordable = std::max({uses * volume_of(kernel, a), uses * volume_of(kernel, b), kFewTerms});
    const bool direct = contracted.empty() || volume_of(kernel, a | b) <= affordable;
    const bool stays_short =
        context.last_resort || !term_masks_of(op).empty() || !knows_any_tensor(kernel, context.known);
    rewriter.replace(op.result(),
                     direct ? sum_of_terms(rewriter, op, contracted)
                            : loop_of_outer_products(rewriter, op, contracted, stays_short ? 1 : kTermsInStep));
  });
}

}  // namespace tkw::passes
