#include "tools/tkwc/rerounding.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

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

/// `x`, an f32 or an f64, times a factor within `width` / 2 of 1, which its bits and the seed decide.
ir::ValueId dithered(ir::Builder& b, ir::ValueId x, double width, int64_t seed) {
  const auto [element, dims] = b.kernel.type(x);
  const ir::ValueId bits = b.value(Opcode::Bitcast, {x}, {element == Element::F64 ? Element::I64 : Element::U32, dims});
  const ir::ValueId draw = b.convert(b.apply(Opcode::Uniform, {b.i64(seed), b.convert(bits, Element::I64)}), element);
  return b.apply(Opcode::Mul,
                 {x, b.apply(Opcode::Fma, {draw, b.constant(element, width), b.constant(element, 1 - (width / 2))})});
}

/// The same, but small whole numbers stay, since counts are exact in any order.
ir::ValueId dithered_unless_whole(ir::Builder& b, ir::ValueId x, double width, int64_t seed) {
  const ir::ValueId is_small =
      b.apply(Opcode::Le, {b.apply(Opcode::Abs, {x}), b.constant(b.kernel.type(x).element, 0x1p16)});
  const ir::ValueId is_whole = b.apply(Opcode::Eq, {b.apply(Opcode::Floor, {x}), x});
  return b.apply(Opcode::Select, {b.apply(Opcode::And, {is_small, is_whole}), x, dithered(b, x, width, seed)});
}

bool adds_floats(const ir::Kernel& kernel, const ir::Op& op) {
  const bool folds = op.code == Opcode::Reduce || op.code == Opcode::Scan;
  return (op.code == Opcode::Mma || op.code == Opcode::Inverse || (folds && op.attributes.combiner == Opcode::Add)) &&
         is_float(kernel.type(op.result()).element);
}

/// What decides when a `while` ends. With errors in that, it might never.
std::set<ir::ValueId> tested_by_loops(const ir::Kernel& kernel) {
  std::vector<ir::ValueUse> conditions;
  ir::walk(kernel, kernel.body, [&](ir::OpId id) {
    if (kernel[id].code == Opcode::While) conditions.push_back(ir::condition_of(kernel, kernel[id]));
  });
  std::set<ir::ValueId> values;
  for (const ir::ValueUse& use : ir::slice_of(kernel, conditions)) values.insert(use.value);
  return values;
}

/// The width of the errors in the terms of such an operation. For a sum it is an eighth of the usual tolerance, so this
/// allows little more than that does unless the terms cancel.
double width_for(const ir::Op& op, Element terms) {
  if (terms == Element::F64) return 0x1p-43;
  if (terms == Element::TF32 || (op.code == Opcode::Inverse && terms != Element::F32)) return 2 * ir::epsilon_of(terms);
  return bits_of(terms) == 8 ? 0x1p-11 : 0x1p-17;
}

ir::ValueId dithered_sum(ir::Builder& b, const ir::Op& op, int64_t seed) {
  const ir::Type type = b.kernel.type(op.result());
  const double width = width_for(op, b.kernel.type(op.operands[0]).element);
  std::vector<ir::ValueId> operands = op.operands;
  operands[0] = dithered_unless_whole(b, b.convert(operands[0], type.element), width, seed);
  if (op.code == Opcode::Mma) operands[1] = b.convert(operands[1], type.element);
  return dithered_unless_whole(b, b.value(op.code, std::move(operands), type, op.attributes), width, ~seed);
}

}  // namespace

bool has_rounded_weights(const ir::Kernel& kernel) { return !roundings_of_weights(kernel).empty(); }

ir::Kernel with_dithered_roundings(ir::Kernel kernel, int64_t seed) {
  const std::set<ir::OpId> roundings = roundings_of_weights(kernel);
  const std::set<ir::ValueId> tested = tested_by_loops(kernel);
  ir::Rewriter b(kernel);
  b.run([&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    // Two sums of the same terms may differ.
    if (adds_floats(kernel, op) && !tested.contains(op.result()))
      return b.replace(op.result(), dithered_sum(b, op, seed + (int64_t{id.index} << 32)));
    if (!roundings.contains(id)) return b.keep(id);
    const Element narrow = kernel.type(op.result()).element;
    b.replace(op.result(), b.convert(dithered(b, op.operands[0], ir::epsilon_of(narrow), seed), narrow));
  });
  return kernel;
}

}  // namespace tkw::tool
