// Leaves a running sum or extreme in parts, one in each thread, until its loop ends.
//
// Requires layouts. Guarantees that such a loop exchanges nothing between threads for it.
//
//     loop { %t = add %t, (reduce %x) }       becomes     %parts = loop { %t = add %t, (partial %x) }
//                                                         %t = reduce %parts

#include <algorithm>
#include <cmath>

#include "compiler/analysis/scaling.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/distribute/parts.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Whether `high` is never below `low`.
bool is_at_least(const Kernel& kernel, ValueId high, ValueId low, int depth = 4) {
  const Op& op = kernel.def(high);
  const auto bounds = [&](ValueId value) { return depth > 0 && is_at_least(kernel, value, low, depth - 1); };
  if (high == low || (op.code == Opcode::Max && std::ranges::any_of(op.operands, bounds))) return true;
  // Anything may stand in for minus infinity.
  const auto stands_in = [&](int kept) {
    return bounds(op.operands[kept]) && means_lowest(kernel, op.operands[0], kept == 2, op.operands[kept]);
  };
  return op.code == Opcode::Select && (stands_in(1) || stands_in(2));
}

/// Such a factor can be given to each part of a sum, whereas infinity would make NaN of a 0.
bool is_at_most_one(const Kernel& kernel, const LaunchFacts& known, ValueId factor) {
  const Op& op = kernel.def(factor);
  if (!is_float(kernel.type(factor).element)) return false;
  if (op.code == Opcode::Constant) return std::abs(std::get<double>(op.attributes.number)) <= 1;
  if (op.code == Opcode::Select)
    return is_at_most_one(kernel, known, op.operands[1]) && is_at_most_one(kernel, known, op.operands[2]);
  if (op.code != Opcode::Exp && op.code != Opcode::Exp2) return false;
  const Scaled exponent = as_scaled(kernel, op.operands[0]);
  const Op& difference = kernel.def(exponent.base);
  if (difference.code != Opcode::Sub || !keeps_order(kernel, known, exponent)) return false;
  const Scaled low = as_scaled(kernel, difference.operands[0]);
  const Scaled high = as_scaled(kernel, difference.operands[1]);
  return low.steps == high.steps && keeps_order(kernel, known, low) && is_at_least(kernel, high.base, low.base);
}

/// If each step only combines a reduction into `carried`: that reduction's result, then the other values on the way.
std::vector<ValueId> running_chain(const Kernel& kernel, const LaunchFacts& known, const Structure& structure,
                                   const Carried& carried) {
  const ValueId before = carried.arguments[0];
  const ValueId after = value_of(kernel, carried.sources[1]);
  const Op& step = kernel.def(after);
  if (!is_elementwise(step.code) || step.operands.size() != 2) return {};
  const bool reduction_leads = kernel.def(step.operands[0]).code == Opcode::Reduce;
  const ValueId reduced = step.operands[reduction_leads ? 0 : 1];
  const ValueId kept = step.operands[reduction_leads ? 1 : 0];
  if (kernel.def(reduced).code != Opcode::Reduce || kernel.def(reduced).attributes.combiner != step.code ||
      !structure.defined_inside(reduced, kernel[before].def))
    return {};

  std::vector<ValueId> chain = {reduced, before, after};
  if (kept != before) {
    const Op& scaling = kernel.def(kept);
    if (step.code != Opcode::Add || scaling.code != Opcode::Mul || std::ranges::count(scaling.operands, before) != 1 ||
        !is_at_most_one(kernel, known, scaling.operands[scaling.operands[0] == before ? 1 : 0])) {
      return {};
    }
    chain.push_back(kept);
  }
  const auto is_private = [&](ValueId value) {
    return structure.users(value).size() == 1 && kernel.type(value) == kernel.type(before);
  };
  return std::ranges::all_of(chain, is_private) ? chain : std::vector<ValueId>();
}

void defer_reduction(Kernel& kernel, const Structure& structure, const Carried& carried,
                     std::span<const ValueId> chain) {
  Op& reduction = kernel[kernel[chain[0]].def];
  Type type = kernel.type(carried.result);
  const std::optional<Parts> parts = name_parts(kernel, reduction.attributes.layout, type.dims, kThreadAxes);
  if (!parts) return;
  type.dims.insert(parts->dim);
  reduction.code = Opcode::Partial;
  for (const ValueId value : chain) {
    kernel[value].type = type;
    in_registers(kernel, value, parts->layout);
  }

  const OpId loop = kernel[carried.result].def;
  const Opcode combiner = reduction.attributes.combiner;
  Builder b(kernel, kernel.body);
  b.loc = reduction.loc;
  insert_before(b, structure, loop, [&] {
    ValueId& initial = kernel[loop].operands[carried.sources[0].operand];
    const ValueId is_first = b.apply(Opcode::Lt, {b.leaf(Opcode::Iota, parts->dim), b.i32(1)});
    const ValueId identity = b.constant(type.element, identity_of(combiner, type.element));
    initial = in_registers(kernel, b.apply(Opcode::Select, {is_first, initial, identity}), parts->layout);
  });
  const ValueId unreduced = value_like(kernel, chain[1], loop);
  std::ranges::replace(kernel[loop].results, carried.result, unreduced);
  insert_after(b, structure, unreduced, [&] {
    const Attributes across{.dims = {parts->dim}, .combiner = combiner, .layout = parts->layout};
    kernel[carried.result].def = b.add(Opcode::Reduce, {unreduced}, {}, across);
    kernel[kernel[carried.result].def].results = {carried.result};
  });
}

}  // namespace

void defer_reductions(Kernel& kernel, Context& context) {
  const Structure structure(kernel);
  for (const OpId id : structure.ops()) {
    if (kernel[id].code != Opcode::Loop) continue;
    for (const Carried& carried : carried_by(kernel, id)) {
      const std::vector<ValueId> chain = running_chain(kernel, context.known, structure, carried);
      if (!chain.empty()) defer_reduction(kernel, structure, carried, chain);
    }
  }
}

}  // namespace tkw::passes
