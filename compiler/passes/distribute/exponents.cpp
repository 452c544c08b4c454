// Folds the factors and the offset of an exponent into one multiply-add, behind a guard.
//
// Requires layouts, to tell what the guard costs. Guarantees an error within the exponential's `accuracy`, however
// large the offset is.
//
//     %p = exp (sub (mul %x, %c), %top)      becomes     %p = exp2 (fma %x, %c_log2e, %minus_top_log2e)

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "compiler/analysis/indexing.h"
#include "compiler/analysis/scaling.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Up to this magnitude of `t`, folding the factor into `exp(x * c - t)` moves the exponent by under 2⁻¹⁴.
constexpr double kLargestOffset = 256;
/// Between this and its reciprocal, a factor can be divided out and multiplied in again with no overflow on the way.
constexpr double kLargestFactor = 0x1p60;
/// The instructions of one thread that repay the guard's branch.
constexpr int kLeastSaving = 48;

/// `exp` or `exp2` of a scaled tile less an offset, with the difference perhaps scaled again.
struct Exponential {
  Scaled inner;
  ValueId offset;
  Scaled outer;  ///< Its base is the difference.
  ValueId result;
  /// If there is one, the tile is minus infinity where it is false, all factors are positive, and the result is 0
  /// there.
  ValueId mask;
  /// The result is 0 where one of these conditions has its outcome, which it has only if the offset is not finite.
  std::vector<std::pair<ValueId, bool>> empty_rows;
};

class Folder {
 public:
  Folder(Kernel& kernel, const LaunchFacts& known) : kernel_(kernel), known_(known), structure_(kernel), b_(kernel) {}

  bool run() {
    std::map<OpId, Exponential> chosen;
    for (const OpId id : structure_.ops()) {
      const std::optional<Exponential> found = match(kernel_[id]);
      if (found && pays(*found)) chosen.insert(with_masks(*found, found->result));
    }
    if (chosen.empty()) return false;
    b_.run([&](OpId id) {
      if (const auto found = chosen.find(id); found != chosen.end())
        return b_.replace(kernel_[id].result(), folded(found->second));
      b_.keep(id);
    });
    return true;
  }

 private:
  std::optional<Exponential> match(const Op& op) const {
    if ((op.code != Opcode::Exp && op.code != Opcode::Exp2) || op.attributes.accuracy == Accuracy::Full ||
        kernel_[op.result()].home != Home::Registers)
      return std::nullopt;
    // If a scaled tile is formed anyway, for a maximum, it may as well serve here.
    const auto is_private = [&](ValueId value) { return structure_.users(value).size() == 1; };
    const Scaled outer = as_scaled(kernel_, op.operands[0], is_private);
    const Op& difference = kernel_.def(outer.base);
    if (difference.code != Opcode::Sub || kernel_.type(difference.operands[0]) != kernel_.type(op.result()))
      return std::nullopt;
    return Exponential{as_scaled(kernel_, without_zero(kernel_, difference.operands[0]), is_private),
                       difference.operands[1], outer, op.result()};
  }

  bool pays(const Exponential& of) {
    // The safe path changes the tile in its registers, so a later use would take a copy of it.
    const auto is_later = [&](OpId user) {
      return structure_.position(user) > structure_.position(kernel_[of.offset].def) && !leads_to(user, of.outer.base);
    };
    if (std::ranges::any_of(structure_.users(of.inner.base), is_later)) return false;
    const Op& power = kernel_.def(of.result);
    const auto factors = static_cast<int>(of.inner.steps.size() + of.outer.steps.size());
    if (factors == 0 && power.attributes.accuracy != Accuracy::Hardware) return false;
    const Layout& layout = kernel_[of.result].layout;
    const int offsets = project(layout, kernel_.type(of.offset).dims).size(Axis::Register);
    return ((factors + (power.code == Opcode::Exp ? 1 : 0)) * layout.size(Axis::Register)) - (2 * offsets) >=
           kLeastSaving;
  }

  /// Whether `op` gives `value`, or only serves to.
  bool leads_to(OpId op, ValueId value) const {
    while (kernel_[op].results.size() == 1 && kernel_[op].result() != value) {
      const std::span<const OpId> users = structure_.users(kernel_[op].result());
      if (users.size() != 1 || !is_elementwise(kernel_[op].code)) return false;
      op = users[0];
    }
    return op == kernel_[value].def;
  }

  /// Whether `id` selects between `kept` and that constant, beside the exponential.
  bool masks(const Exponential& of, OpId id, ValueId kept, int side, double otherwise) const {
    const Op& op = kernel_[id];
    return op.code == Opcode::Select && op.operands[side] == kept &&
           constant_of(kernel_, op.operands[3 - side]) == Number(otherwise) &&
           kernel_.type(op.result()) == kernel_.type(kept) &&
           structure_.block(id) == structure_.block(kernel_[of.result].def);
  }

  /// The operation to replace. An exponential needs no mask of its own if a maximum has masked its exponent already, or
  /// if the mask only takes rows that the guard takes too.
  std::pair<OpId, Exponential> with_masks(const Exponential& of, ValueId last) const {
    const std::pair so_far(kernel_[last].def, of);
    const std::span<const OpId> users = structure_.users(last);
    if (users.size() != 1) return so_far;
    const bool keeps = masks(of, users[0], last, 1, 0);
    if (!keeps && !masks(of, users[0], last, 2, 0)) return so_far;
    const Op& select = kernel_[users[0]];
    Exponential masked = of;
    std::vector<ValueId> rest;
    for (const ValueId each : keeps ? conjuncts_of(kernel_, select.operands[0]) : std::vector{select.operands[0]}) {
      means_lowest(kernel_, each, !keeps, of.offset) ? masked.empty_rows.push_back({each, !keeps})
                                                     : rest.push_back(each);
    }
    if (rest.empty()) return with_masks(masked, select.result());
    if (!keeps || of.mask || !keeps_order(kernel_, known_, of.inner) || !keeps_order(kernel_, known_, of.outer))
      return so_far;
    for (const OpId user : structure_.users(of.inner.base)) {
      if (!masks(of, user, of.inner.base, 1, -HUGE_VAL) || structure_.position(user) > structure_.position(users[0]) ||
          !std::ranges::is_permutation(conjuncts_of(kernel_, kernel_[user].operands[0]), rest))
        continue;
      masked.mask = kernel_[user].operands[0];
      masked.inner.base = kernel_[user].result();
      return with_masks(masked, select.result());
    }
    return so_far;
  }

  ValueId real(double number) { return b_.constant(Element::F32, number); }

  ValueId apply(Opcode code, std::vector<ValueId> operands, Attributes attributes = {}) {
    const ValueId result = b_.apply(code, std::move(operands));
    kernel_[kernel_[result].def].attributes = std::move(attributes);
    return in_registers(kernel_, result, project(layout_, kernel_.type(result).dims));
  }
  ValueId cold(Opcode code, std::vector<ValueId> operands) { return apply(code, std::move(operands), {.cold = true}); }

  ValueId scale(ValueId x, const Scaled& like) {
    for (const auto& [by, factor] : like.steps) x = apply(by, {x, b_.current(factor)});
    return x;
  }

  /// The same for the safe path, where divisions would take long code and many registers. A product with the reciprocal
  /// in `f64` rounds to the same `f32`, but for a tie between subnormals, which no exponential can tell apart.
  ValueId scale_seldom(ValueId x, const Scaled& like) {
    const auto convert = [&](ValueId value, Element element) {
      const Type type{element, kernel_.type(value).dims};
      return in_registers(kernel_, b_.value(Opcode::Convert, {value}, type, {.cold = true}), layout_);
    };
    for (const auto& [by, factor] : like.steps) {
      if (by == Opcode::Mul) {
        x = cold(by, {x, b_.current(factor)});
        continue;
      }
      const ValueId divisor = b_.convert(b_.current(factor), Element::F64);
      const ValueId inverse = b_.apply(Opcode::Div, {b_.constant(Element::F64, 1.0), divisor});
      x = convert(cold(Opcode::Mul, {convert(x, Element::F64), inverse}), Element::F32);
    }
    return x;
  }

  /// `exp(x * c - t)` as `exp2(fma(x, c', -t'))`, with `c` and `t` turned to base 2 once for many elements. That rounds
  /// `x * c` and `t` differently, which ruins their difference if they are large. So a row with a large `t`, or one
  /// that is no number, takes the difference as it is written, and hands that to the same instructions.
  ValueId folded(const Exponential& of) {
    const Op& power = kernel_.def(of.result);
    layout_ = kernel_[of.result].layout;
    b_.loc = power.loc;
    const ValueId x = b_.current(of.inner.base);
    std::vector<Factoring> steps = of.inner.steps;
    steps.insert(steps.end(), of.outer.steps.begin(), of.outer.steps.end());
    if (steps.empty()) steps.push_back({Opcode::Mul, real(1)});
    const Opcode by = steps[0].by;
    ValueId written = b_.current(steps[0].factor);
    for (const Factoring& step : std::span(steps).subspan(1))
      written = apply(step.by == by ? Opcode::Mul : Opcode::Div, {written, b_.current(step.factor)});
    // The instruction flushes a subnormal result. Where that would show, it gives the root, which is then squared.
    const bool squares = power.attributes.accuracy != Accuracy::Hardware;
    const ValueId to_base_two = real((power.code == Opcode::Exp ? std::numbers::log2e : 1) / (squares ? 2 : 1));
    const ValueId magnitude = apply(Opcode::Abs, {written});
    const ValueId not_huge = apply(Opcode::Le, {magnitude, real(kLargestFactor)});
    const ValueId usable = apply(Opcode::And, {not_huge, apply(Opcode::Le, {real(1 / kLargestFactor), magnitude})});
    const ValueId one = real(1);
    const ValueId given = apply(Opcode::Select, {usable, written, one});
    const ValueId inverse = apply(Opcode::Div, {one, given});
    const auto [factor, undone] = by == Opcode::Mul ? std::pair(given, inverse) : std::pair(inverse, given);
    const ValueId largest = real(kLargestOffset / (squares ? 4 : 1));
    const ValueId limit = apply(Opcode::Select, {usable, largest, real(-1)});

    ValueId offset = b_.current(of.offset);
    ValueId exact = scale_seldom(cold(Opcode::Sub, {scale_seldom(x, of.inner), offset}), of.outer);
    offset = scale(offset, of.outer);
    for (const auto& [condition, outcome] : of.empty_rows) {
      const ValueId lowest = real(-HUGE_VAL);
      exact = cold(Opcode::Select, {b_.current(condition), outcome ? lowest : exact, outcome ? exact : lowest});
    }
    exact = cold(Opcode::Mul, {exact, undone});
    if (of.mask) exact = cold(Opcode::Select, {b_.current(of.mask), exact, real(-HUGE_VAL)});
    const ValueId unsafe = apply(Opcode::Not, {apply(Opcode::Le, {apply(Opcode::Abs, {offset}), limit})});
    const ValueId safe_offset = apply(Opcode::Select, {unsafe, real(0), offset}, {.unlikely = true});
    const ValueId safe_x = apply(Opcode::Select, {unsafe, exact, x}, {.unlikely = true});
    const ValueId shift = apply(Opcode::Mul, {safe_offset, apply(Opcode::Neg, {to_base_two})});
    const ValueId exponent = apply(Opcode::Fma, {safe_x, apply(Opcode::Mul, {factor, to_base_two}), shift});
    ValueId result = apply(Opcode::Exp2, {exponent}, {.accuracy = Accuracy::Hardware});
    if (squares) result = apply(Opcode::Mul, {result, result});
    kernel_[result].name = kernel_[of.result].name;
    return result;
  }

  Kernel& kernel_;
  const LaunchFacts& known_;
  Structure structure_;
  Rewriter b_;
  Layout layout_;  ///< Of the exponential that is being folded.
};

}  // namespace

void exponents(Kernel& kernel, Context& context) {
  if (Folder(kernel, context.known).run()) simplify(kernel, context);
}

}  // namespace tkw::passes
