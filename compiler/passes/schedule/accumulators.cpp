#include "compiler/passes/schedule/accumulators.h"

#include <algorithm>

#include "compiler/ir/rewriter.h"

namespace tkw::passes {

void set_accumulator_aside(Kernel& kernel, const Structure& structure, Use start, OpId await) {
  const OpId id = start.op;
  const ValueId accumulator = value_of(kernel, start);
  const ValueId sum = kernel[await].result();
  const Type type = kernel.type(sum);
  Builder b(kernel, kernel.body);
  b.loc = kernel[id].loc;
  insert_before(b, structure, id, [&] {
    const ValueId zero = b.broadcast(b.constant(type.element, int64_t{0}), type.dims);
    kernel[id].operands[start.operand] = zero;
  });
  // A rescaling of the accumulator moves there too, where it fuses with the addition.
  const OpId scaling = kernel[accumulator].def;
  const auto is_smaller = [&](ValueId factor) { return kernel.type(factor) != type; };
  const bool fuses = is_float(type.element) && kernel[scaling].code == Opcode::Mul &&
                     structure.users(accumulator).size() == 1 && structure.block(scaling) == structure.block(id) &&
                     std::ranges::any_of(kernel[scaling].operands, is_smaller);
  if (fuses) std::erase(kernel[structure.block(id)].ops, scaling);
  const ValueId part = kernel[await].results[0] = value_like(kernel, sum, await);
  insert_after(b, structure, part, [&] {
    if (fuses) b.append(scaling);
    kernel[sum].def = b.add(Opcode::Add, {accumulator, part});
    kernel[kernel[sum].def].results = {sum};
  });
  if (fuses) kernel[scaling].attributes.accuracy = Accuracy::Unrounded;
}

}  // namespace tkw::passes
