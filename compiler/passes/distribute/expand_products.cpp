// Writes the products that the tensor cores do not take as multiply-adds.
//
// Requires the choice of instructions. Guarantees that every `Mma` left has one.
//
//     %acc = mma %a, %b, %c     becomes     %acc = loop 0, 32, 1, %c { %k, %sum ->
//                                             yield (fma (gather %a, %k), (gather %b, %k), %sum) }

#include <algorithm>

#include "compiler/analysis/batch.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/recompute.h"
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

/// A loop that adds one outer product at each step, from operands in shared memory.
ValueId loop_of_outer_products(Builder& b, const Op& op, DimSet contracted) {
  Kernel& kernel = b.kernel;
  const Element element = kernel.type(op.result()).element;
  const ValueId begin = b.i64(0);
  const ValueId end = b.i64(volume_of(kernel, contracted));
  const OpId loop =
      b.loop(begin, end, b.i64(1), std::array{op.operands[kAccumulatorOperand]}, [&](std::span<const ValueId> step) {
        Attributes attributes;
        std::vector<ValueId> coordinates;
        ValueId rest = step[0];
        for (const DimId dim : contracted) {
          const ValueId size = b.i64(kernel[dim].size);
          attributes.dims.push_back(dim);
          coordinates.push_back(b.apply(Opcode::Mod, {rest, size}));
          rest = b.apply(Opcode::Div, {rest, size});
        }
        const auto slice = [&](ValueId tile) {
          const Type type = kernel.type(tile);
          std::vector<ValueId> operands = {b.broadcast(tile, contracted), b.constant(type.element, int64_t{0})};
          operands.insert(operands.end(), coordinates.begin(), coordinates.end());
          return b.value(Opcode::Gather, operands, {type.element, type.dims - contracted}, attributes);
        };
        const ValueId left = b.convert(slice(op.operands[0]), element);
        const ValueId right = b.convert(slice(op.operands[1]), element);
        ValueId sum = is_float(element) ? b.apply(Opcode::Fma, {left, right, step[1]})
                                        : b.apply(Opcode::Add, {b.apply(Opcode::Mul, {left, right}), step[1]});
        for (const ValueId mask : term_masks_of(op)) {
          std::map<DimId, ValueId> fixed;
          for (size_t i = 0; i < coordinates.size(); ++i)
            fixed[attributes.dims[i]] = b.convert(coordinates[i], Element::I32);
          sum = b.apply(Opcode::Select,
                        {is_recomputable(kernel, mask) ? recompute(b, mask, fixed) : slice(mask), sum, step[1]});
        }
        return std::vector{sum};
      });
  return kernel[loop].result();
}

}  // namespace

void expand_products(Kernel& kernel, Context& /*context*/) {
  constexpr int64_t kFewTerms = 4096;
  Rewriter rewriter(kernel);
  rewriter.run([&](OpId id) {
    const Op& op = kernel[id];
    if (op.code != Opcode::Mma || on_tensor_cores(op)) return rewriter.keep(id);
    const DimSet a = kernel.type(op.operands[0]).dims;
    const DimSet b = kernel.type(op.operands[1]).dims;
    const DimSet contracted = (a | b) - kernel.type(op.result()).dims;
    const int64_t affordable = std::max({volume_of(kernel, a), volume_of(kernel, b), kFewTerms});
    const bool direct = contracted.empty() || volume_of(kernel, a | b) <= affordable;
    rewriter.replace(op.result(), (direct ? sum_of_terms : loop_of_outer_products)(rewriter, op, contracted));
  });
}

}  // namespace tkw::passes
