#include "tools/tkwc/rerounding.h"

#include <algorithm>
#include <set>

#include "compiler/ir/precision.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/slice.h"
#include "compiler/ir/structure.h"

namespace tkw::tool {
namespace {

using ir::Opcode;

/// Whether `op` is the exponential of something that a maximum goes into.
bool is_shifted_power(const ir::Kernel& kernel, ir::OpId id) {
  const ir::Op& op = kernel[id];
  if (op.code != Opcode::Exp && op.code != Opcode::Exp2) return false;
  return std::ranges::any_of(ir::slice_of(kernel, {{id, op.operands[0]}}, /*past_accesses=*/false),
                             [&](const ir::ValueUse& use) {
                               const ir::Op& def = kernel.def(use.value);
                               return def.code == Opcode::Reduce && def.attributes.combiner == Opcode::Max;
                             });
}

/// The conversions that narrow such a power, or a multiple of one, for more than storing it.
std::set<ir::OpId> roundings_of_weights(const ir::Kernel& kernel) {
  const ir::Structure structure(kernel);
  std::set<ir::ValueId> weights;
  std::set<ir::OpId> roundings;
  const auto is_weight = [&](ir::ValueId value) { return weights.contains(value); };
  const auto computes = [&](ir::OpId user) { return kernel[user].code != Opcode::Store; };
  for (const ir::OpId id : structure.ops()) {
    const ir::Op& op = kernel[id];
    const bool scales = op.code == Opcode::Mul || op.code == Opcode::Div || op.code == Opcode::Select;
    if (is_shifted_power(kernel, id) || (scales && std::ranges::any_of(op.operands, is_weight)))
      weights.insert(op.result());
    if (op.code != Opcode::Convert || !is_weight(op.operands[0])) continue;
    const Element to = kernel.type(op.result()).element;
    if (kernel.type(op.operands[0]).element == Element::F32 && is_float(to) && to < Element::F32 &&
        std::ranges::any_of(structure.users(op.result()), computes))
      roundings.insert(id);
  }
  return roundings;
}

}  // namespace

bool has_rounded_weights(const ir::Kernel& kernel) { return !roundings_of_weights(kernel).empty(); }

ir::Kernel with_dithered_weights(ir::Kernel kernel, int64_t seed) {
  const std::set<ir::OpId> roundings = roundings_of_weights(kernel);
  ir::Rewriter b(kernel);
  b.run([&](ir::OpId id) {
    if (!roundings.contains(id)) return b.keep(id);
    const ir::ValueId weight = b.current(kernel[id].operands[0]);
    const ir::Type narrow = kernel.type(kernel[id].result());
    const ir::ValueId bits = b.convert(b.value(Opcode::Bitcast, {weight}, {Element::U32, narrow.dims}), Element::I64);
    const ir::ValueId draw = b.value(Opcode::Uniform, {b.i64(seed), bits}, {Element::F32, narrow.dims});
    const double step = ir::epsilon_of(narrow.element);
    const ir::ValueId factor =
        b.apply(Opcode::Fma, {draw, b.constant(Element::F32, step), b.constant(Element::F32, 1 - (step / 2))});
    b.replace(kernel[id].result(), b.convert(b.apply(Opcode::Mul, {weight, factor}), narrow.element));
  });
  return kernel;
}

}  // namespace tkw::tool
