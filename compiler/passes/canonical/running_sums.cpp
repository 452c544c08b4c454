// Lets a product add to the sum that its result is for.
//
// Requires counted loops. Guarantees that a running sum of products, however it is scaled, is in their accumulator.
//
//     %next = add (mul %acc, %decay), (mma %p, %v, 0)      becomes     %next = mma %p, %v, (mul %acc, %decay)

#include <algorithm>
#include <cmath>

#include "compiler/analysis/indexing.h"
#include "compiler/analysis/scaling.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/structure.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Whether `value` is a product that starts from zero, has one use, and may lose its name.
bool is_bare_product(const Kernel& kernel, const Structure& structure, ValueId value) {
  const Op& op = kernel.def(value);
  const auto names_it = [&](const Directive& directive) {
    return std::ranges::count(directive.names, kernel[value].name) > 0;
  };
  return op.code == Opcode::Mma && is_zero(kernel, op.operands[kAccumulatorOperand]) &&
         structure.users(value).size() == 1 && std::ranges::none_of(kernel.schedule, names_it);
}

/// Whether terms that are products of two numbers of that type may be summed before `step` scales them, with no risk
/// that the sum leaves the range of `f32` though the scaled terms would not.
bool may_scale_sum(const Kernel& kernel, Element operands, Factoring step) {
  if (bits_of(operands) <= 16 && operands != Element::BF16) return true;
  const std::optional<Number> number = constant_of(kernel, step.factor);
  const double magnitude = number && is_float(operands) ? std::abs(std::get<double>(*number)) : 0;
  return step.by == Opcode::Mul && magnitude >= 1 && std::isfinite(magnitude);
}

/// If each step adds a product times factors that no step changes, sums the products alone and scales them at the end.
bool scale_after_loop(Kernel& kernel, const Structure& structure, const Carried& carried) {
  const OpId loop = kernel[carried.result].def;
  const ValueId next = value_of(kernel, carried.sources[1]);
  Op& step = kernel[kernel[next].def];
  const Type type = kernel.type(next);
  const bool subtracts = step.code == Opcode::Sub && step.operands[0] == carried.arguments[0];
  if ((!subtracts && step.code != Opcode::Add) || type.element != Element::F32 ||
      std::ranges::count(step.operands, carried.arguments[0]) != 1 || structure.users(next).size() != 1 ||
      structure.users(carried.arguments[0]).size() != 1)
    return false;
  ValueId& term = step.operands[step.operands[0] == carried.arguments[0] ? 1 : 0];
  const Scaled scaled = as_scaled(kernel, term, [&](ValueId value) { return structure.users(value).size() == 1; });
  const auto changes = [&](Factoring each) { return structure.defined_inside(each.factor, loop); };
  if ((scaled.steps.empty() && !subtracts) || std::ranges::any_of(scaled.steps, changes) ||
      !is_bare_product(kernel, structure, scaled.base) || kernel.type(scaled.base) != type)
    return false;

  const Element operands = kernel.type(kernel.def(scaled.base).operands[0]).element;
  if (!std::ranges::all_of(scaled.steps, [&](Factoring each) { return may_scale_sum(kernel, operands, each); }))
    return false;

  term = scaled.base;
  const Opcode combiner = std::exchange(step.code, Opcode::Add);
  Builder b(kernel, kernel.body);
  b.loc = step.loc;
  ValueId first;
  insert_before(b, structure, loop, [&] {
    const ValueId zero = b.broadcast(b.constant(type.element, 0.0), type.dims);
    first = std::exchange(kernel[loop].operands[carried.sources[0].operand], zero);
  });
  ValueId sum = value_like(kernel, carried.result, loop);
  std::ranges::replace(kernel[loop].results, carried.result, sum);
  insert_after(b, structure, sum, [&] {
    // With no step there is no term, whatever the factor.
    const ValueId any_step = b.apply(Opcode::Lt, {kernel[loop].operands[0], kernel[loop].operands[1]});
    for (const auto& [by, factor] : scaled.steps)
      sum = b.apply(by, {sum, b.apply(Opcode::Select, {any_step, factor, b.constant(type.element, 1.0)})});
    kernel[carried.result].def = b.add(combiner, {first, sum});
    kernel[kernel[carried.result].def].results = {carried.result};
  });
  return true;
}

/// Whether a tile of that shape comes from a loop or a product. Anything else might be a load, which the product should
/// not have to wait for.
bool is_running(const Kernel& kernel, ValueId value, int depth = 4) {
  const Op& op = kernel.def(value);
  if (!op.regions.empty() || op.code == Opcode::Mma) return true;
  const auto is_as_large = [&](ValueId operand) { return kernel.type(operand) == kernel.type(value); };
  const auto runs = [&](ValueId operand) { return is_as_large(operand) && is_running(kernel, operand, depth - 1); };
  return depth > 0 && (op.code == Opcode::Mul || op.code == Opcode::Div || op.code == Opcode::Add) &&
         std::ranges::count_if(op.operands, is_as_large) == 1 && std::ranges::any_of(op.operands, runs);
}

/// The sum `op` as a product's accumulation, if it is one.
ValueId accumulate(Rewriter& b, const Structure& structure, const Op& op) {
  Kernel& kernel = b.kernel;
  for (const int side : {1, 0}) {
    const bool is_fused = op.code == Opcode::Fma;
    const ValueId sum = op.operands[is_fused ? 2 : side];
    const ValueId other = op.operands[1 - side];
    if (!is_bare_product(kernel, structure, sum) || structure.block(kernel[sum].def) != b.block ||
        kernel.type(sum) != kernel.type(op.result()) || kernel.type(sum) != kernel.type(other) ||
        !is_running(kernel, other))
      continue;
    std::vector<ValueId> operands = kernel.def(sum).operands;
    operands[kAccumulatorOperand] = is_fused ? b.apply(Opcode::Mul, {op.operands[0], op.operands[1]}) : other;
    return b.value(Opcode::Mma, std::move(operands), kernel.type(sum));
  }
  return {};
}

/// `fma(total, decay, sum(x))` as a term added to a running sum, which may then stay in parts until its loop ends.
ValueId unfuse(Rewriter& b, const Structure& structure, const Op& op) {
  const Op& terms = b.kernel.def(op.operands.back());
  const auto is_carried = [&](ValueId factor) {
    const OpId loop = b.kernel[factor].def;
    return is_loop(b.kernel[loop].code) && structure.defined_inside(factor, loop) &&
           structure.users(factor).size() == 1;
  };
  if (terms.code != Opcode::Reduce || terms.attributes.combiner != Opcode::Add ||
      std::ranges::none_of(structure.users(op.result()), [&](OpId id) { return b.kernel[id].code == Opcode::Yield; }) ||
      std::ranges::none_of(std::span(op.operands).first(2), is_carried))
    return {};
  return b.apply(Opcode::Add, {b.apply(Opcode::Mul, {op.operands[0], op.operands[1]}), op.operands[2]});
}

}  // namespace

void running_sums(Kernel& kernel, Context& /*context*/) {
  const std::vector<OpId> ops = Structure(kernel).ops();
  std::optional<Structure> structure(kernel);
  for (const OpId id : ops) {
    if (kernel[id].code != Opcode::Loop) continue;
    for (const Carried& carried : carried_by(kernel, id)) {
      if (!scale_after_loop(kernel, *structure, carried)) continue;
      remove_dead_code(kernel);
      structure.emplace(kernel);
    }
  }
  Rewriter b(kernel);
  b.run([&](OpId id) {
    const Op& op = kernel[id];
    ValueId sum = op.code == Opcode::Add || op.code == Opcode::Fma ? accumulate(b, *structure, op) : ValueId();
    if (!sum && op.code == Opcode::Fma) sum = unfuse(b, *structure, op);
    sum ? b.replace(op.result(), sum) : b.keep(id);
  });
  remove_dead_code(kernel);
}

}  // namespace tkw::passes
