// Moves comparisons, divisions and conversions of indices to 32 bits where their ranges allow.
//
// Requires all index arithmetic to be there. Guarantees the same values.
//
//     %c = lt (add %origin, %i), %extent      becomes     %c = lt %i, (clamp (sub %extent, %origin)), in i32

#include <set>

#include "compiler/analysis/indexing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/remarks.h"

namespace tkw::passes {
namespace {

constexpr int64_t kSmall = int64_t{1} << 30;

class Narrower {
 public:
  Narrower(Kernel& kernel, const LaunchFacts& known) : kernel_(kernel), indexing_(kernel, known), b_(kernel) {}

  void run() {
    b_.run([&](OpId id) {
      const Op& op = kernel_[id];
      const bool candidate = is_elementwise(op.code) && op.code != Opcode::Ptx &&
                             kernel_[op.result()].home == Home::None &&
                             kernel_.type(op.operands[0]).element == Element::I64;
      const ValueId narrower = candidate ? narrow(op) : ValueId();
      if (!narrower) return b_.keep(id);
      b_.replace(op.result(), b_.broadcast(narrower, kernel_.type(op.result()).dims));
    });
  }

 private:
  bool fits(ValueId value, Element element) { return range_of(element).contains(indexing_.range(value)); }

  ValueId narrow(const Op& op) {
    const Element result = kernel_.type(op.result()).element;
    switch (op.code) {
      case Opcode::Eq:
      case Opcode::Ne:
      case Opcode::Lt:
      case Opcode::Le: return comparison(op);
      case Opcode::Div:
      case Opcode::Mod:
        for (const Element element : {Element::U32, Element::I32}) {
          // The lowest i32 divided by -1 would wrap.
          if (!fits(op.operands[0], element) || !fits(op.operands[1], element) || !fits(op.result(), element)) continue;
          const ValueId left = b_.convert(op.operands[0], element);
          return b_.convert(b_.apply(op.code, {left, b_.convert(op.operands[1], element)}), Element::I64);
        }
        return {};
      case Opcode::Convert:
        if (!is_float(result) || !fits(op.operands[0], Element::I32)) return {};
        return b_.convert(b_.convert(op.operands[0], Element::I32), result);
      default: return {};
    }
  }

  /// Moves the terms that vary within the tile, by a little, to one side. The other is a scalar or a smaller tile, and
  /// clamping it changes no outcome.
  ValueId comparison(const Op& op) {
    if (kernel_.type(op.result()).is_scalar()) {
      if (!fits(op.operands[0], Element::I32) || !fits(op.operands[1], Element::I32)) return {};
      const ValueId left = b_.convert(op.operands[0], Element::I32);
      return b_.apply(op.code, {left, b_.convert(op.operands[1], Element::I32)});
    }
    const Expr difference = indexing_.exact(op.operands[0]) - indexing_.exact(op.operands[1]);
    const Expr tiles = indexing_.tile_part(difference);
    Expr varying;
    for (const symbolic::Term& term : tiles.terms()) {
      if (Range{-kSmall, kSmall}.contains(Expr::from_term(term).range())) varying = varying + Expr::from_term(term);
    }
    const Range range = varying.range();
    if (!Range{-kSmall, kSmall}.contains(range) || !(varying - difference).range().bounded() ||
        indexing_.dims_of(tiles - varying) == kernel_.type(op.result()).dims ||
        (varying.terms().empty() && !tiles.terms().empty()))
      return {};
    const Element width = range_of(Element::I32).contains((varying - difference).range()) ? Element::I32 : Element::I64;
    const ValueId limit = indexing_.materialise(b_, varying - difference, width);
    const ValueId raised = b_.apply(Opcode::Max, {limit, b_.constant(width, range.min - 1)});
    const ValueId clamped =
        b_.convert(b_.apply(Opcode::Min, {raised, b_.constant(width, range.max + 1)}), Element::I32);
    return b_.apply(op.code, {indexing_.materialise(b_, varying, Element::I32), clamped});
  }

  Kernel& kernel_;
  Indexing indexing_;
  Rewriter b_;
};

/// The host works it out if it knows the divisor, and then it takes no register.
ValueId reciprocal_of(Builder& b, const LaunchFacts& known, Indexing& indexing, ValueId divisor) {
  const Kernel& kernel = b.kernel;
  const ValueId wide = kernel.def(divisor).code == Opcode::Convert ? kernel.def(divisor).operands[0] : divisor;
  if (kernel.def(wide).code != Opcode::Argument || !Range{1, UINT32_MAX}.contains(indexing.range(wide)))
    return b.apply(Opcode::Div, {b.constant(Element::U32, int64_t{UINT32_MAX}), divisor});
  const Formula quotient = Formula::apply(
      Formula::Kind::Div, {Formula::integer(UINT32_MAX), kernel.arguments[kernel.def(wide).attributes.argument]});
  return b.convert(host_value(b, known, quotient), Element::U32);
}

/// A u32 division is a long chain of dependent instructions. Where a loop divides by the same number at every step, as
/// a persistent grid does, one division before it leaves each step a multiplication. Returns whether there was any.
bool multiply_by_reciprocals(Kernel& kernel, const LaunchFacts& known) {
  const Structure structure(kernel);
  Indexing indexing(kernel, known);
  std::set<OpId> divisions;
  for (const OpId id : structure.ops()) {
    const Op& op = kernel[id];
    if ((op.code != Opcode::Div && op.code != Opcode::Mod) || kernel.type(op.result()) != Type{Element::U32}) continue;
    const ValueId divisor = op.operands[1];
    const OpId loop = structure.loop_of(id);
    if (loop && !structure.defined_inside(divisor, loop) && !constant_of(kernel, divisor) &&
        indexing.range(divisor).min > 0)
      divisions.insert(id);
  }
  if (divisions.empty()) return false;
  Rewriter b(kernel);
  b.run([&](OpId id) {
    if (!divisions.contains(id)) return b.keep(id);
    const ValueId dividend = kernel[id].operands[0];
    const ValueId divisor = kernel[id].operands[1];
    const ValueId reciprocal = reciprocal_of(b, known, indexing, divisor);
    const ValueId wide = b.apply(Opcode::Mul, {b.convert(dividend, Element::I64), b.convert(reciprocal, Element::I64)});
    // This is the quotient, or one less.
    const ValueId guess = b.convert(b.apply(Opcode::Shr, {wide, b.i64(32)}), Element::U32);
    const ValueId rest = b.apply(Opcode::Sub, {dividend, b.apply(Opcode::Mul, {guess, divisor})});
    b.replace(kernel[id].result(),
              kernel[id].code == Opcode::Mod
                  ? b.apply(Opcode::Min, {rest, b.apply(Opcode::Sub, {rest, divisor})})
                  : b.apply(Opcode::Add, {guess, b.convert(b.apply(Opcode::Le, {divisor, rest}), Element::U32)}));
  });
  return true;
}

}  // namespace

void narrow(Kernel& kernel, Context& context) {
  Narrower(kernel, context.known).run();
  simplify(kernel, context);
  if (multiply_by_reciprocals(kernel, context.known)) simplify(kernel, context);
  walk(kernel, kernel.body, [&](OpId id) { remark_if_wide_division(kernel, context, kernel[id]); });
}

}  // namespace tkw::passes
