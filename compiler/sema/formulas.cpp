#include "compiler/sema/formulas.h"

#include <algorithm>
#include <numbers>

#include "compiler/ir/scalar.h"
#include "compiler/sema/conversions.h"
#include "compiler/support/limits.h"

namespace tkw::sema {
namespace {

using Kind = Formula::Kind;

std::optional<Kind> kind_of(Opcode code, bool is_boolean) {
  switch (code) {
    case Opcode::Neg: return Kind::Neg;
    case Opcode::Not: return is_boolean ? Kind::Not : Kind::BitNot;
    case Opcode::Abs: return Kind::Abs;
    case Opcode::Add: return Kind::Add;
    case Opcode::Sub: return Kind::Sub;
    case Opcode::Mul: return Kind::Mul;
    case Opcode::Div: return Kind::Div;
    case Opcode::Mod: return Kind::Mod;
    case Opcode::CeilDiv: return Kind::CeilDiv;
    case Opcode::Min: return Kind::Min;
    case Opcode::Max: return Kind::Max;
    case Opcode::And: return is_boolean ? Kind::And : Kind::BitAnd;
    case Opcode::Or: return is_boolean ? Kind::Or : Kind::BitOr;
    case Opcode::Xor: return Kind::BitXor;
    case Opcode::Shl: return Kind::Shl;
    case Opcode::Shr: return Kind::Shr;
    case Opcode::Eq: return Kind::Eq;
    case Opcode::Ne: return Kind::Ne;
    case Opcode::Lt: return Kind::Lt;
    case Opcode::Le: return Kind::Le;
    case Opcode::Select: return Kind::Select;
    default: return std::nullopt;
  }
}

/// Only the host computes these, so they stay out of the formulas of kernels.
std::optional<Formula> inexact(Opcode code, const std::vector<Formula>& operands) {
  const auto of = [&](Kind kind) { return Formula::apply(kind, operands); };
  switch (code) {
    case Opcode::Sqrt: return of(Kind::Sqrt);
    case Opcode::Rsqrt: return Formula::apply(Kind::Div, {Formula::constant(1.0), of(Kind::Sqrt)});
    case Opcode::Exp: return of(Kind::Exp);
    case Opcode::Exp2: return Formula::apply(Kind::Pow, {Formula::constant(2.0), operands[0]});
    case Opcode::Log: return of(Kind::Log);
    case Opcode::Log2: return Formula::apply(Kind::Div, {of(Kind::Log), Formula::constant(std::numbers::ln2)});
    case Opcode::Pow: return of(Kind::Pow);
    default: return std::nullopt;
  }
}

bool is_constant(const Formula& formula) {
  return !mentions(formula, Kind::Extent) && !mentions(formula, Kind::Position) && !mentions(formula, Kind::Scalar);
}

/// The host computes with 64 bits. This keeps those of a narrower type.
Formula wrapped(Formula x, Element type) {
  const int64_t modulus = int64_t{1} << bits_of(type);
  const Formula bias = Formula::integer(is_unsigned(type) ? 0 : modulus / 2);
  const Formula biased = Formula::apply(Kind::Add, {std::move(x), bias});
  return Formula::apply(Kind::Sub, {Formula::apply(Kind::Mod, {biased, Formula::integer(modulus)}), bias});
}

bool is_narrow_integer(Element type) { return !is_float(type) && type != Element::Bool && bits_of(type) < 64; }

Formula converted(Formula x, Element from, Element to) {
  if (to == Element::Bool) return Formula::apply(Kind::Ne, {std::move(x), Formula::integer(0)});
  if (is_float(from) != is_float(to)) {
    x = Formula::apply(is_float(to) ? Kind::ToReal : Kind::ToInteger, {std::move(x)});
    if (!is_narrow_integer(to)) return x;
    x = Formula::apply(Kind::Max, {std::move(x), Formula::constant(ir::identity_of(Opcode::Max, to))});
    return Formula::apply(Kind::Min, {std::move(x), Formula::constant(ir::identity_of(Opcode::Min, to))});
  }
  if (is_float(to) || from == Element::Bool || holds_all(to, from) || is_constant(x)) return x;
  return wrapped(std::move(x), to);
}

/// As a kernel would compute it in that type.
Formula narrow_arithmetic(Kind kind, std::vector<Formula> operands, Element type) {
  if (kind == Kind::Shl || kind == Kind::Shr)
    operands[1] = Formula::apply(Kind::BitAnd, {std::move(operands[1]), Formula::integer(bits_of(type) - 1)});
  return wrapped(Formula::apply(kind, std::move(operands)), type);
}

class Reader {
 public:
  explicit Reader(Context& context) : context_(context), kernel_(context.kernel) {}

  std::optional<Formula> read(ValueId value) {
    const ir::Op& op = kernel_.def(value);
    const auto level = context_.descend(op.loc);
    if (++nodes_ > limits::kFormulaNodes) {
      context_.fail(Diag::LimitExceeded, op.loc,
                    fmt::format("this constant expression has more than {} terms", limits::kFormulaNodes));
    }
    if (op.code == Opcode::Constant) return Formula::constant(op.attributes.number);
    if (op.code == Opcode::Symbol) return Formula::leaf(Kind::Symbol, op.attributes.symbol.index);
    if (op.code == Opcode::Scalar) return Formula::leaf(Kind::Scalar, op.attributes.param.index);
    if (op.code == Opcode::Extent) return read_extent(kernel_.original(op.attributes.dims[0]));
    if (op.code == Opcode::Position && context_.is_on_host)
      return Formula::leaf(Kind::Position, op.attributes.dims[0].index);

    const Element element = kernel_.type(value).element;
    if (op.code == Opcode::Bitcast && kernel_.type(op.operands[0]).element == element) return read(op.operands[0]);
    if (needs_unsigned_64(op)) {
      context_.fail(Diag::NotConstant, op.loc,
                    "this is worked out at launch, where integers have a sign, so it cannot take a `u64`",
                    "convert that first, as in `i64(n)`");
    }
    const std::optional<Kind> kind = kind_of(op.code, element == Element::Bool);
    if (!kind && op.code != Opcode::Convert && !(context_.is_on_host && is_elementwise(op.code))) return std::nullopt;
    std::vector<Formula> operands;
    for (const ValueId operand : op.operands) {
      std::optional<Formula> formula = read(operand);
      if (!formula) return std::nullopt;
      operands.push_back(std::move(*formula));
    }
    if (!kind && op.code != Opcode::Convert) return inexact(op.code, operands);
    if (!kind) return converted(std::move(operands[0]), kernel_.type(op.operands[0]).element, element);
    if (context_.is_on_host && is_narrow_integer(element))
      return narrow_arithmetic(*kind, std::move(operands), element);
    // Sema swaps `x > 0`; a message about it reads better swapped back.
    if ((kind == Kind::Lt || kind == Kind::Le) && operands[0].kind == Kind::Constant) {
      return Formula::apply(kind == Kind::Lt ? Kind::Gt : Kind::Ge, {operands[1], operands[0]});
    }
    return Formula::apply(*kind, std::move(operands));
  }

 private:
  /// The host's integers are signed.
  bool needs_unsigned_64(const ir::Op& op) const {
    const auto is_u64 = [&](ValueId x) { return kernel_.type(x).element == Element::U64; };
    if (op.code == Opcode::Convert)
      return (is_u64(op.operands[0]) && is_float(kernel_.type(op.result()).element)) ||
             (is_u64(op.result()) && is_float(kernel_.type(op.operands[0]).element));
    const bool sees_sign =
        op.code == Opcode::Lt || op.code == Opcode::Le || ir::scalar::compute_unsigned(op.code, 0, 0);
    return sees_sign && is_u64(op.operands[0]);
  }

  std::optional<Formula> read_extent(DimId id) const {
    const ir::Dim& dim = kernel_[id];
    if (dim.ragged) return std::nullopt;
    if (!dim.extent || !is_constant(*dim.extent)) return Formula::leaf(Kind::Extent, id.index);
    return Formula::apply(Kind::Max, {*dim.extent, Formula::integer(0)});
  }

  Context& context_;
  const ir::Kernel& kernel_;
  int nodes_ = 0;
};

Formula known_at_launch(Context& context, const Tile& tile, std::string_view what) {
  std::optional<Formula> formula = formula_of(context, tile.value);
  if (!formula) {
    context.fail(Diag::NotConstant, tile.loc, fmt::format("{} must be known at launch", what),
                 "use arithmetic on constants, extents and scalar parameters; an extent read from memory is "
                 "ragged, as in `dim M = lengths upto L;`");
  }
  return std::move(*formula);
}

const Formula* find_leaf(const Formula& formula, Kind kind) {
  if (formula.kind == kind) return &formula;
  for (const Formula& operand : formula.operands) {
    if (const Formula* leaf = find_leaf(operand, kind)) return leaf;
  }
  return nullptr;
}

/// False too if it takes more than `budget` tries.
bool holds_over_domains(const ir::Kernel& kernel, const Formula& formula,
                        const std::function<bool(const Number&)>& holds, int& budget) {
  const Formula* symbol = find_leaf(formula, Kind::Symbol);
  if (symbol == nullptr) return --budget >= 0 && formula.kind == Kind::Constant && holds(formula.value);
  return std::ranges::all_of(kernel.symbols[ir::SymbolId(symbol->index)].domain, [&](int64_t value) {
    const auto pin = [&](const Formula& leaf) {
      return leaf == *symbol ? std::optional(Formula::integer(value)) : std::nullopt;
    };
    return holds_over_domains(kernel, substitute(formula, pin), holds, budget);
  });
}

}  // namespace

std::optional<Formula> formula_of(Context& context, ValueId value) { return Reader(context).read(value); }

bool mentions(const Formula& formula, Kind kind) { return find_leaf(formula, kind) != nullptr; }

bool mentions(const Formula& formula, ir::SymbolId symbol) {
  return formula == Formula::leaf(Kind::Symbol, symbol.index) ||
         std::ranges::any_of(formula.operands, [&](const Formula& operand) { return mentions(operand, symbol); });
}

Formula launch_condition(Context& context, const Tile& tile, std::string_view what) {
  as_condition(context, tile);
  return known_at_launch(context, tile, what);
}

Formula launch_integer(Context& context, const Tile& tile, std::string_view what) {
  expect_integer(context, tile, what);
  return known_at_launch(context, tile, what);
}

Formula constant_integer(Context& context, const Tile& tile, std::string_view what) {
  expect_integer(context, tile, what);
  std::optional<Formula> formula = formula_of(context, tile.value);
  if (formula && is_constant(*formula)) return std::move(*formula);
  std::string remedy = "use numbers, constants and `tune` symbols";
  if (const Formula* extent = formula ? find_leaf(*formula, Kind::Extent) : nullptr) {
    remedy =
        fmt::format("make `{0}` static, with `dim {0} = …;` or `-D {0}=…`", context.kernel[DimId(extent->index)].name);
  }
  context.fail(Diag::NotConstant, tile.loc, fmt::format("{} must be a constant", what), remedy);
}

bool for_all_values(Context& context, ValueId literal, const std::function<bool(const Number&)>& holds) {
  const ir::Op& op = context.kernel.def(literal);
  if (op.code == Opcode::Select) {
    const auto level = context.descend(op.loc);
    return for_all_values(context, op.operands[1], holds) && for_all_values(context, op.operands[2], holds);
  }
  const std::optional<Formula> formula = formula_of(context, literal);
  return formula && for_all_values(context.kernel, *formula, holds);
}

bool for_all_values(const ir::Kernel& kernel, const Formula& formula, const std::function<bool(const Number&)>& holds) {
  int budget = limits::kDomainSize;
  return holds_over_domains(kernel, formula, holds, budget);
}

}  // namespace tkw::sema
