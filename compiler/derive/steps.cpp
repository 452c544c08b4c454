#include "compiler/derive/steps.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/structure.h"

namespace tkw::derive {
namespace {

ValueId reduced_to(ir::Builder& b, Opcode combiner, ValueId x, ValueId like) {
  const DimSet dims = b.kernel.type(x).dims - b.kernel.type(like).dims;
  return dims.empty() ? x : b.reduce(combiner, x, dims);
}

/// Whether two values are computed alike from the same values.
bool is_alike(const Kernel& kernel, ValueId a, ValueId b) {
  if (a == b) return true;
  const Op& x = kernel.def(a);
  const Op& y = kernel.def(b);
  return x.code == y.code && x.regions.empty() && kernel.type(a) == kernel.type(b) &&
         x.attributes.dims == y.attributes.dims && x.attributes.combiner == y.attributes.combiner &&
         x.attributes.number == y.attributes.number &&
         std::ranges::equal(x.operands, y.operands, [&](ValueId p, ValueId q) { return is_alike(kernel, p, q); });
}

}  // namespace

ValueId where_present(ir::Builder& b, std::span<const ValueId> present, ValueId x, Number otherwise) {
  for (const ValueId condition : present)
    x = b.apply(Opcode::Select, {condition, x, b.constant(b.kernel.type(x).element, otherwise)});
  return x;
}

ValueId reduction_step(ir::Builder& b, Opcode combiner, ValueId state, ValueId terms,
                       std::span<const ValueId> present) {
  terms = where_present(b, present, terms, ir::identity_of(combiner, b.kernel.type(state).element));
  return b.apply(combiner, {state, reduced_to(b, combiner, terms, state)});
}

ValueId product_step(ir::Builder& b, std::vector<ValueId> operands, std::span<const ValueId> present) {
  const ir::Type type = b.kernel.type(operands[ir::kAccumulatorOperand]);
  for (const ValueId condition : present) {
    bool is_one_sided = false;
    for (ValueId& operand : std::span(operands).first(2)) {
      const bool can_tell = b.kernel.type(operand).dims.contains(b.kernel.type(condition).dims);
      if (can_tell) operand = where_present(b, {&condition, 1}, operand, int64_t{0});
      is_one_sided = is_one_sided || !can_tell;
    }
    if (!is_one_sided || !is_float(type.element)) continue;
    if (std::ssize(operands) == ir::kAllPresentOperand) operands.push_back(b.boolean(false));
    operands.push_back(condition);
  }
  return b.value(Opcode::Mma, std::move(operands), type);
}

Ranking ranking_step(ir::Builder& b, const ir::Attributes& attributes, Ranking state, ValueId x) {
  const ValueId best = reduced_to(b, attributes.combiner, x, state.best);
  const ValueId position = b.value(Opcode::ArgReduce, {x, b.boolean(true)}, b.kernel.type(state.position), attributes);
  ValueId wins = attributes.combiner == Opcode::Max ? b.apply(Opcode::Lt, {state.best, best})
                                                    : b.apply(Opcode::Lt, {best, state.best});
  if (is_float(b.kernel.type(x).element)) {
    const ValueId was_number = b.apply(Opcode::Not, {b.apply(Opcode::IsNan, {state.best})});
    wins = b.apply(Opcode::Or, {wins, b.apply(Opcode::And, {was_number, b.apply(Opcode::IsNan, {best})})});
  }
  wins = b.apply(Opcode::Or, {wins, b.apply(Opcode::Lt, {state.position, b.i64(0)})});
  return {b.apply(Opcode::Select, {wins, best, state.best}), b.apply(Opcode::Select, {wins, position, state.position})};
}

std::vector<RankingFold> ranking_folds(const Kernel& kernel, OpId loop) {
  const Op& op = kernel[loop];
  if (op.attributes.reversed || op.attributes.dims.size() != 1 || ir::holds_any(kernel, loop, ir::is(Opcode::Where)))
    return {};
  const ir::Block& body = kernel[op.regions[0]];
  const std::vector<ValueId>& yields = kernel[body.ops.back()].operands;
  std::vector<RankingFold> folds;
  for (size_t position = 0; position < yields.size(); ++position) {
    const Op& choice = kernel.def(yields[position]);
    if (choice.code != Opcode::Select || ir::constant_of(kernel, op.operands[position]) != Number(int64_t{-1}))
      continue;
    const Op& search = kernel.def(choice.operands[1]);
    if (search.code != Opcode::ArgReduce || search.attributes.dims != op.attributes.dims) continue;
    const ValueId x = search.operands[0];
    const ir::Type type{kernel.type(x).element, kernel.type(search.result()).dims};
    for (size_t best = 0; best < yields.size(); ++best) {
      if (kernel.type(yields[best]) != type || kernel.type(yields[position]).dims != type.dims ||
          ir::constant_of(kernel, op.operands[best]) != ir::identity_of(search.attributes.combiner, type.element))
        continue;
      Kernel scratch = kernel;
      ir::Builder b(scratch, op.regions[0]);
      const Ranking next = ranking_step(b, search.attributes, {body.arguments[best], body.arguments[position]}, x);
      if (is_alike(scratch, next.best, yields[best]) && is_alike(scratch, next.position, yields[position]))
        folds.push_back({best, position, search.attributes.combiner, x});
    }
  }
  return folds;
}

ValueId power_of(ir::Builder& b, Opcode power, ValueId difference, ValueId factor) {
  return b.apply(power, {factor ? b.apply(Opcode::Mul, {difference, factor}) : difference});
}

ValueId rescaled(ir::Builder& b, ValueId sum, Opcode power, ValueId factor, Change top, ValueId base, bool is_masked) {
  ValueId decay = power_of(b, power, b.apply(Opcode::Sub, {top.before, base}), factor);
  if (is_masked) {
    const ValueId stays = b.apply(Opcode::Eq, {top.before, top.after});
    decay = b.apply(Opcode::Select, {stays, b.constant(Element::F32, 1.0), decay});
  }
  return b.apply(Opcode::Mul, {sum, decay});
}

ValueId shifted(ir::Builder& b, ValueId sum, ValueId count, Change top, ValueId base) {
  const ValueId zero = b.constant(Element::F32, 0.0);
  const ValueId is_empty = b.apply(Opcode::Eq, {count, zero});
  const ValueId stays = b.apply(Opcode::Or, {is_empty, b.apply(Opcode::Eq, {top.before, top.after})});
  const ValueId shift = b.apply(Opcode::Mul, {count, b.apply(Opcode::Sub, {top.before, base})});
  return b.apply(Opcode::Add, {sum, b.apply(Opcode::Select, {stays, zero, shift})});
}

}  // namespace tkw::derive
