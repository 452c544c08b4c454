// Lets a product add to the sum that its result is for.
//
// Requires counted loops. Guarantees that a running sum of products, however it is scaled, is in their accumulator.
//
//     %next = add (mul %acc, %decay), (mma %p, %v, 0)      becomes     %next = mma %p, %v, (mul %acc, %decay)

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include "compiler/analysis/indexing.h"
#include "compiler/analysis/scaling.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/structure.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

// These keep the work in proportion to the kernel.
constexpr size_t kMostProducts = 8;
constexpr size_t kMostFactors = 4;

/// Whether one operation alone uses it. That holds for what this pass has built since `structure` was taken.
bool is_private(const Structure& structure, ValueId value) { return structure.users(value).size() <= 1; }

/// The products that add up to `value` from zero, the last first. None if one has another use, or must keep its name.
std::vector<OpId> products_in(const Kernel& kernel, const Structure& structure, ValueId value) {
  const auto names_it = [&](const Directive& directive) {
    return std::ranges::count(directive.names, kernel[value].name) > 0;
  };
  std::vector<OpId> products;
  for (; !is_zero(kernel, value); value = kernel.def(value).operands[kAccumulatorOperand]) {
    if (kernel.def(value).code != Opcode::Mma || !is_private(structure, value) || products.size() == kMostProducts ||
        std::ranges::any_of(kernel.schedule, names_it))
      return {};
    products.push_back(kernel[value].def);
  }
  return products;
}

/// Whether terms that are products of two numbers of that type may be summed before `step` scales them, with no risk
/// that the sum leaves the range of `f32` though the scaled terms would not.
bool may_scale_sum(const Kernel& kernel, Element operands, Factoring step) {
  if (bits_of(operands) <= 16 && operands != Element::BF16) return true;
  const std::optional<Number> number = constant_of(kernel, step.factor);
  const double magnitude = number && is_float(operands) ? std::abs(std::get<double>(*number)) : 0;
  return step.by == Opcode::Mul && magnitude >= 1 && std::isfinite(magnitude);
}

/// What is done to a term before it joins a sum.
struct Weight {
  std::vector<Factoring> steps;  ///< In order.
  bool is_negative = false;

  bool operator==(const Weight&) const = default;
};

/// The terms of a sum, each with its weight, whatever the operations that group, subtract and scale them.
class Terms {
 public:
  /// Of what `loop` makes of `sum`. Weights are of factors that it does not change.
  Terms(const Kernel& kernel, const Structure& structure, OpId loop, ValueId sum)
      : kernel_(kernel), structure_(structure), loop_(loop) {
    add(sum, {});
  }

  std::vector<std::pair<ValueId, Weight>> all;

 private:
  void add(ValueId value, Weight weight) {
    const Op& op = kernel_.def(value);
    const bool opens = structure_.defined_inside(value, loop_) && is_private(structure_, value);
    if (opens && (op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Neg)) {
      if (op.code != Opcode::Neg) add(op.operands[0], weight);
      weight.is_negative = weight.is_negative != (op.code != Opcode::Add);
      return add(op.operands.back(), std::move(weight));
    }
    const bool scales = op.code == Opcode::Mul || op.code == Opcode::Div || op.code == Opcode::Fma;
    for (int side = op.code == Opcode::Div ? 1 : 0; opens && scales && side < 2; ++side) {
      if (structure_.defined_inside(op.operands[side], loop_) || weight.steps.size() == kMostFactors) continue;
      if (op.code == Opcode::Fma) add(op.operands[2], weight);
      weight.steps.insert(weight.steps.begin(),
                          {op.code == Opcode::Div ? Opcode::Div : Opcode::Mul, op.operands[side]});
      return add(op.operands[1 - side], std::move(weight));
    }
    all.emplace_back(value, std::move(weight));
  }

  const Kernel& kernel_;
  const Structure& structure_;
  OpId loop_;
};

/// If each step only adds products that have one weight, sums the products alone and weighs them at the end.
bool weigh_after_loop(Kernel& kernel, const Structure& structure, const Carried& carried) {
  const OpId loop = kernel[carried.result].def;
  const ValueId next = value_of(kernel, carried.sources[1]);
  const Type type = kernel.type(next);
  if (type.element != Element::F32 || !is_private(structure, carried.arguments[0])) return false;
  auto terms = Terms(kernel, structure, loop, next).all;
  if (std::erase(terms, std::pair(carried.arguments[0], Weight())) != 1 || terms.empty()) return false;
  const Weight weight = terms[0].second;
  const auto is_safe = [&](OpId product) {
    const Element operands = kernel.type(kernel[product].operands[0]).element;
    return std::ranges::all_of(weight.steps, [&](Factoring each) { return may_scale_sum(kernel, operands, each); });
  };
  const auto fits = [&](const auto& term) {
    const std::vector<OpId> products = products_in(kernel, structure, term.first);
    return term.second == weight && kernel.type(term.first) == type && !products.empty() &&
           std::ranges::all_of(products, is_safe);
  };
  if (weight == Weight() || !std::ranges::all_of(terms, fits)) return false;

  Builder b(kernel, kernel.body);
  insert_after(b, structure, next, [&] {
    ValueId plain = carried.arguments[0];
    for (const auto& term : terms) plain = b.apply(Opcode::Add, {plain, term.first});
    copy_placement(kernel, plain, next);
    kernel[carried.sources[1].op].operands[carried.sources[1].operand] = plain;
  });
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
    for (const auto& [by, factor] : weight.steps)
      sum = b.apply(by, {sum, b.apply(Opcode::Select, {any_step, factor, b.constant(type.element, 1.0)})});
    kernel[carried.result].def = b.add(weight.is_negative ? Opcode::Sub : Opcode::Add, {first, sum});
    kernel[kernel[carried.result].def].results = {carried.result};
  });
  return true;
}

/// Gives each sum of floats that a loop's step adds to a multiple of its total an addition of its own, as if the source
/// had no `fma`. The total may then stay in parts until the loop ends.
void unfuse_total(Kernel& kernel, const Structure& structure, const Carried& carried) {
  const OpId id = kernel[value_of(kernel, carried.sources[1])].def;
  Op& step = kernel[id];
  if (step.code != Opcode::Fma || !is_private(structure, carried.arguments.back())) return;
  const Op& terms = kernel.def(step.operands[2]);
  if (terms.code != Opcode::Reduce || terms.attributes.combiner != Opcode::Add ||
      std::ranges::count(std::span(step.operands).first(2), carried.arguments.back()) == 0)
    return;
  Builder b(kernel, kernel.body);
  b.loc = step.loc;
  insert_before(b, structure, id, [&] {
    step.operands = {b.apply(Opcode::Mul, {step.operands[0], step.operands[1]}), step.operands[2]};
    step.code = Opcode::Add;
  });
}

/// Makes each addition of products to a running tile the accumulation of those products.
class Accumulator {
 public:
  Accumulator(Kernel& kernel, const Structure& structure) : kernel_(kernel), structure_(structure), b_(kernel) {}

  void run() {
    b_.run([&](OpId id) {
      if (kernel_[id].code == Opcode::Add || kernel_[id].code == Opcode::Fma) accumulate(kernel_[id]);
      b_.keep(id);
    });
  }

 private:
  void accumulate(Op& op) {
    const bool is_fused = op.code == Opcode::Fma;
    const Type type = kernel_.type(op.result());
    const auto is_elsewhere = [&](OpId id) { return structure_.block(id) && structure_.block(id) != b_.block; };
    for (const int side : {1, 0}) {
      const ValueId sum = op.operands[is_fused ? 2 : side];
      ValueId running = op.operands[1 - side];
      const std::vector<OpId> products = products_in(kernel_, structure_, sum);
      const bool starts =
          (!is_fused && is_zero(kernel_, running)) || (kernel_.type(running) == type && is_running(running));
      if (products.empty() || std::ranges::any_of(products, is_elsewhere) || kernel_.type(sum) != type || !starts)
        continue;
      running = is_fused ? b_.apply(Opcode::Mul, {op.operands[0], op.operands[1]}) : b_.broadcast(running, type.dims);
      for (const OpId product : products | std::views::reverse) {
        op.operands = kernel_[product].operands;
        op.operands[kAccumulatorOperand] = running;
        op.attributes = kernel_[product].attributes;
        if (product != products[0]) running = b_.value(Opcode::Mma, op.operands, type, op.attributes);
      }
      op.code = Opcode::Mma;
      return;
    }
  }

  /// Whether a tile comes from a loop or a product. Anything else might be a load, which a product should not wait for.
  bool is_running(ValueId value) {
    const Op& op = kernel_.def(source_of(value));
    return !op.regions.empty() || op.code == Opcode::Mma;
  }

  /// The one tile of its own type that `value` is, but for scaling, shifting and choosing.
  ValueId source_of(ValueId value) {
    static constexpr std::array kArithmetic = {Opcode::Neg, Opcode::Add, Opcode::Sub,   Opcode::Mul,
                                               Opcode::Div, Opcode::Fma, Opcode::Select};
    const Op& op = kernel_.def(value);
    if (std::ranges::count(kArithmetic, op.code) == 0) return value;
    if (const auto found = sources_.find(value); found != sources_.end()) return found->second;
    std::set<ValueId> all;
    for (const ValueId operand : op.operands) {
      if (kernel_.type(operand) == kernel_.type(value)) all.insert(source_of(operand));
    }
    return sources_[value] = all.size() == 1 ? *all.begin() : value;
  }

  Kernel& kernel_;
  const Structure& structure_;
  Rewriter b_;
  std::map<ValueId, ValueId> sources_;
};

}  // namespace

void running_sums(Kernel& kernel, Context& /*context*/) {
  std::optional<Structure> structure(kernel);
  for (const OpId id : std::vector(structure->ops())) {
    if (!is_loop(kernel[id].code)) continue;
    for (const Carried& carried : carried_by(kernel, id)) {
      unfuse_total(kernel, *structure, carried);
      if (kernel[id].code != Opcode::Loop || !weigh_after_loop(kernel, *structure, carried)) continue;
      remove_dead_code(kernel);
      structure.emplace(kernel);
    }
  }
  Accumulator(kernel, *structure).run();
  remove_dead_code(kernel);
}

}  // namespace tkw::passes
