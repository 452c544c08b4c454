#include "compiler/sema/tuning/shortcuts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/ir/rewriter.h"
#include "compiler/sema/formulas.h"
#include "compiler/sema/spellings.h"
#include "compiler/sema/tuning/marks.h"
#include "compiler/symbolic/expr.h"

namespace tkw::sema {
namespace {

using ir::Op;
using ir::OpId;
using symbolic::Expr;

/// For all of a kernel's proofs.
constexpr int kMostSteps = 1 << 18;
constexpr int kMostDepth = 32;

/// That a `bool` has this value.
struct Claim {
  ValueId condition;
  bool truth = true;

  auto operator<=>(const Claim&) const = default;
};

/// What is known at one element of a tile.
struct Facts {
  std::set<Claim> claims;
  DimSet span;
};

/// Reasons about one element that is present in one workgroup, for each value of the symbols that size its share.
class ShareProver {
 public:
  explicit ShareProver(const ir::Kernel& kernel) : kernel_(kernel), spellings_(first_spellings(kernel)) {
    for (const DimId dim : kernel.grid) {
      if (!kernel[dim].split_by) continue;
      for (const ir::SymbolId symbol : kernel.symbols.ids()) {
        if (mentions(*kernel[dim].split_by, symbol)) symbols_[symbol] = 0;
      }
    }
    for (const OpId id : kernel[kernel.body].ops) {
      if (kernel[id].code == Opcode::Ragged) ragged_[kernel[id].attributes.dims[0]] = kernel[id].operands[0];
    }
  }

  bool always_holds(Claim claim) { return follows_for_all(symbols_.begin(), claim, {}); }

  bool holds_wherever_it_writes(Claim claim, const Op& write) {
    Facts facts{.span = span_of(kernel_, write)};
    for (std::vector<Claim> open = {{write.operands[ir::kMaskOperand]}}; !open.empty() && --steps_ > 0;) {
      const Claim fact = plain(open.back());
      open.pop_back();
      if (!facts.claims.insert(fact).second || !is_conjunction(fact)) continue;
      for (const ValueId operand : kernel_.def(fact.condition).operands) open.push_back({operand, fact.truth});
    }
    return follows_for_all(symbols_.begin(), claim, facts);
  }

 private:
  using Symbols = std::map<ir::SymbolId, int64_t>;

  ValueId first_spelling(ValueId value) const {
    const auto first = spellings_.find(value);
    return first == spellings_.end() ? value : first->second;
  }

  /// The same, without negations and broadcasts.
  Claim plain(Claim claim) const {
    for (const Op* op = &kernel_.def(claim.condition); op->code == Opcode::Not || op->code == Opcode::Broadcast;
         op = &kernel_.def(claim.condition))
      claim = {op->operands[0], claim.truth != (op->code == Opcode::Not)};
    return {first_spelling(claim.condition), claim.truth};
  }

  bool is_conjunction(Claim claim) const {
    return kernel_.def(claim.condition).code == (claim.truth ? Opcode::And : Opcode::Or);
  }

  /// For all values of the symbols from `next` on.
  bool follows_for_all(Symbols::iterator next, Claim claim, const Facts& facts) {
    if (next == symbols_.end()) return follows(claim, facts, kMostDepth);
    return std::ranges::all_of(kernel_.symbols[next->first].domain, [&](int64_t value) {
      next->second = value;
      return follows_for_all(std::next(next), claim, facts);
    });
  }

  bool follows(Claim claim, const Facts& facts, int depth) {
    if (depth == 0 || --steps_ <= 0) return false;
    claim = plain(claim);
    if (facts.claims.contains(claim)) return true;
    const Op& op = kernel_.def(claim.condition);
    const auto follows_too = [&](ValueId operand) { return follows({operand, claim.truth}, facts, depth - 1); };
    if (is_conjunction(claim)) return std::ranges::all_of(op.operands, follows_too);
    if (op.code == Opcode::And || op.code == Opcode::Or) return std::ranges::any_of(op.operands, follows_too);
    // The element in hand is the witness of an `any`, or against an `all`.
    if (op.code == Opcode::Reduce) {
      return op.attributes.combiner == (claim.truth ? Opcode::Or : Opcode::And) &&
             facts.span.contains(crossed_by(kernel_, op)) && follows_too(op.operands[0]);
    }
    const std::optional<Expr> margin = margin_of(claim);
    return margin && is_natural(*margin, naturals(facts), depth);
  }

  /// What is known not to be negative.
  std::vector<Expr> naturals(const Facts& facts) {
    std::vector<Expr> known = {0};
    for (const DimId dim : kernel_.grid) {
      known.push_back(extent(dim) - position(dim) - 1);
      if (ragged_.contains(dim)) known.push_back(integer(ragged_.at(dim), kMostDepth) - position(dim) - 1);
    }
    for (const Claim fact : facts.claims) {
      if (const std::optional<Expr> margin = margin_of(fact)) known.push_back(*margin);
    }
    return known;
  }

  /// It takes apart quotients and extremes until it can compare `x` with something `known`.
  bool is_natural(const Expr& x, const std::vector<Expr>& known, int depth) {
    using Kind = symbolic::Atom::Kind;
    if (depth == 0 || (steps_ -= std::ssize(known)) <= 0) return false;
    if (std::ranges::any_of(known, [&](const Expr& each) { return (x - each).range().min >= 0; })) return true;
    return std::ranges::any_of(x.terms(), [&](const symbolic::Term& term) {
      const symbolic::Atom& atom = *term.atom;
      const Expr rest = x - Expr::from_term(term);
      const auto holds = [&](const Expr& y) { return is_natural(y, known, depth - 1); };
      const auto holds_with = [&](const Expr& y) { return holds(rest + (y * term.coefficient)); };
      if (atom.kind == Kind::Min || atom.kind == Kind::Max) {
        return (atom.kind == Kind::Min) == (term.coefficient > 0) ? holds_with(atom.left) && holds_with(atom.right)
                                                                  : holds_with(atom.left) || holds_with(atom.right);
      }
      if (atom.kind != Kind::FloorDiv || atom.right.range().min < 1) return false;
      if (term.coefficient == 1) return holds((rest * atom.right) + atom.left);
      return term.coefficient == -1 && holds(((rest + 1) * atom.right) - 1 - atom.left);
    });
  }

  bool is_modelled(ValueId value) const {
    const Element element = kernel_.type(value).element;
    return is_integer(element) && element != Element::U64;
  }

  /// For a comparison of integers, what is negative only if the claim is false.
  std::optional<Expr> margin_of(Claim claim) {
    const Op& op = kernel_.def(claim.condition);
    if ((op.code != Opcode::Lt && op.code != Opcode::Le) || !is_modelled(op.operands[0])) return std::nullopt;
    const Expr gap =
        integer(op.operands[1], kMostDepth) - integer(op.operands[0], kMostDepth) - (op.code == Opcode::Lt ? 1 : 0);
    return claim.truth ? gap : -gap - 1;
  }

  /// The variables that are no values have negative ids.
  static Expr natural(int id, int64_t most = symbolic::Range::kNoMax) { return Expr::variable(id, {0, most}); }

  Expr group(DimId dim) const {
    const int id = -1 - (3 * dim.index);
    const std::optional<int64_t> size = number(kernel_[dim].split_by);
    const std::optional<int64_t> length = extent(dim).as_constant();
    return size > 0 && length ? natural(id, (*length - 1) / size.value_or(1)) : natural(id);
  }

  Expr position(DimId dim) const {
    const int id = -2 - (3 * dim.index);
    const std::optional<int64_t> size = number(kernel_[dim].split_by);
    return size > 0 ? (group(dim) * *size) + natural(id, *size - 1) : natural(id);
  }

  Expr extent(DimId dim) const {
    const std::optional<int64_t> known = kernel_[dim].ragged ? std::nullopt : number(kernel_[dim].extent);
    return known > 0 ? Expr(*known) : natural(-3 - (3 * dim.index));
  }

  /// If it is one, with the symbols as they are now.
  std::optional<int64_t> number(const std::optional<Formula>& formula) const {
    if (!formula) return std::nullopt;
    return substitute(*formula,
                      [&](const Formula& leaf) {
                        const auto found = leaf.kind == Formula::Kind::Symbol ? symbols_.find(ir::SymbolId(leaf.index))
                                                                              : symbols_.end();
                        return found != symbols_.end() ? Formula::integer(found->second) : leaf;
                      })
        .as_integer();
  }

  /// `value` is an integer. An `i64` is taken not to wrap, as an offset is, and a narrower one has to prove that.
  Expr integer(ValueId value, int depth) {
    value = first_spelling(value);
    const Element element = kernel_.type(value).element;
    const auto identity = [&](Opcode combiner) { return std::get<int64_t>(ir::identity_of(combiner, element)); };
    const symbolic::Range range{identity(Opcode::Max), identity(Opcode::Min)};
    const std::optional<Expr> exact = depth > 0 && --steps_ > 0 ? unwrapped(value, depth - 1) : std::nullopt;
    return exact && range.contains(exact->range()) ? *exact : Expr::variable(value.index, range);
  }

  std::optional<Expr> unwrapped(ValueId value, int depth) {
    const Op& op = kernel_.def(value);
    const auto operand = [&](int i) { return integer(op.operands[i], depth); };
    switch (op.code) {
      case Opcode::Constant: return std::get<int64_t>(op.attributes.number);
      case Opcode::Add: return operand(0) + operand(1);
      case Opcode::Sub: return operand(0) - operand(1);
      case Opcode::Mul: return operand(0) * operand(1);
      case Opcode::Div: return floor_div(operand(0), operand(1));
      case Opcode::CeilDiv: return ceil_div(operand(0), operand(1));
      case Opcode::Min: return min(operand(0), operand(1));
      case Opcode::Max: return max(operand(0), operand(1));
      case Opcode::Convert:
        if (is_modelled(op.operands[0])) return operand(0);
        break;
      case Opcode::Group: return group(op.attributes.dims[0]);
      case Opcode::Position: return position(op.attributes.dims[0]);
      case Opcode::Extent: return extent(op.attributes.dims[0]);
      case Opcode::Symbol:
        if (symbols_.contains(op.attributes.symbol)) return symbols_.at(op.attributes.symbol);
        break;
      case Opcode::Reduce:
        if (kernel_.def(op.operands[0]).code != Opcode::Position) break;
        if (op.attributes.combiner == Opcode::Min) return operand(0) - natural(value.index);
        if (op.attributes.combiner == Opcode::Max) return operand(0) + natural(value.index);
        break;
      default: break;
    }
    return std::nullopt;
  }

  const ir::Kernel& kernel_;
  std::map<ValueId, ValueId> spellings_;
  std::map<DimId, ValueId> ragged_;  ///< What each such extent is clamped from.
  Symbols symbols_;
  int64_t steps_ = kMostSteps;
};

/// Whether each arm of an `If` writes nothing but where the condition would choose that arm anyway.
bool only_saves_work(const ir::Kernel& kernel, const ir::Structure& structure, const Op& branch, ShareProver& prover) {
  bool holds = std::ranges::all_of(branch.results, [&](ValueId result) { return structure.users(result).empty(); });
  for (const int arm : {0, 1}) {
    walk(kernel, branch.regions[arm], [&](OpId id) {
      if (writes_global(kernel[id].code))
        holds = holds && prover.holds_wherever_it_writes({branch.operands[0], arm == 0}, kernel[id]);
    });
  }
  return holds;
}

/// What may stand for the result of some comparisons, and for the condition of some branches.
std::map<OpId, bool> settled_tests(const ir::Kernel& kernel, const TunedCuts& cuts) {
  const auto test_of = [&](OpId id) {
    return kernel[id].code == Opcode::If ? kernel[id].operands[0] : kernel[id].result();
  };
  std::vector<OpId> tests;
  walk(kernel, kernel.body, [&](OpId id) {
    const Opcode code = kernel[id].code;
    if ((code == Opcode::If || code == Opcode::Lt || code == Opcode::Le) && kernel.type(test_of(id)).is_scalar())
      tests.push_back(id);
  });
  if (tests.empty() || cuts.counts.empty()) return {};
  const Marking marking(kernel, cuts);
  const ir::Structure structure(kernel);
  ShareProver prover(kernel);
  std::map<OpId, bool> settled;
  for (const OpId id : tests) {
    if ((marking.of(test_of(id)).marked() & cuts.counts).empty()) continue;
    if (kernel[id].code == Opcode::If) {
      if (only_saves_work(kernel, structure, kernel[id], prover)) settled[id] = true;
      continue;
    }
    for (const bool truth : {true, false}) {
      if (prover.always_holds({test_of(id), truth})) settled[id] = truth;
    }
  }
  return settled;
}

}  // namespace

ir::Kernel without_shortcuts(ir::Kernel kernel, const TunedCuts& cuts) {
  const std::map<OpId, bool> settled = settled_tests(kernel, cuts);
  if (settled.empty()) return kernel;
  ir::Rewriter b(kernel);
  b.run([&](OpId id) {
    const auto found = settled.find(id);
    if (found == settled.end()) return b.keep(id);
    const ValueId truth = b.boolean(found->second);
    if (kernel[id].code != Opcode::If) return b.replace(kernel[id].result(), truth);
    kernel[id].operands[0] = truth;
    b.keep(id);
  });
  return kernel;
}

}  // namespace tkw::sema
