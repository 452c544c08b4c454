#include "compiler/derive/rescale.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/analysis/scaling.h"
#include "compiler/derive/steps.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/symbols.h"

namespace tkw::derive {
namespace {

bool is_number(const Kernel& graph, ValueId value, double number) {
  return ir::constant_of(graph, value) == Number(number);
}

/// One operation on the way from the difference `x - top` to the term of a sum.
struct Link {
  enum class Kind : uint8_t {
    Inner,  ///< It stays in the terms.
    Mask,   ///< Likewise, and chooses 0 for some of them.
    Late,   ///< Its other operands are the same for all terms and need the maximum, so it is applied to the sum.
  };

  OpId op;
  int operand = 0;  ///< The one that comes from the difference.
  Kind kind = Kind::Inner;
};

/// A term, taken apart.
struct Chain {
  ValueId x;
  ValueId offset;  ///< What the source subtracts from `x`.
  ValueId factor;  ///< A positive scalar that multiplies the difference in an exponent, if any.
  OpId top;
  Opcode power = Opcode::Sub;
  std::vector<Link> links;  ///< From the outside in.
};

class Rescaler {
 public:
  Rescaler(Kernel& graph, DimSet stepped, Ranks& ranks) : graph_(graph), stepped_(stepped), ranks_(ranks), b_(graph) {}

  std::map<OpId, Rescaling> run() {
    b_.run([&](OpId id) {
      const Op& op = graph_[id];
      folded_ = folded_dims(graph_, op);
      const bool sums = (op.code == Opcode::Reduce && op.attributes.combiner == Opcode::Add) ||
                        (op.code == Opcode::Mma && std::ssize(op.operands) == ir::kAllPresentOperand);
      const bool may_rescale =
          sums && !(folded_ & stepped_).empty() && graph_.type(op.result()).element == Element::F32;
      if (op.code == Opcode::Add) join_operands(op);
      const std::optional<Chain> chain = may_rescale ? chain_of(id) : std::nullopt;
      chain ? b_.replace(op.result(), rebuild(*chain)) : b_.keep(id);
    });
    ir::remove_dead_code(graph_);
    return std::move(rescalings_);
  }

 private:
  /// A product that has no late factor, and one user.
  struct Addend {
    OpId fold;
    ValueId offset;
    Opcode power = Opcode::Exp;
    ValueId factor;
    ir::Type type;
    DimSet folded;
  };

  bool has_one_user(ValueId written) const { return structure_.users(written).size() == 1; }

  /// Lets `later` share the accumulator of what it is added to, if both are repaired alike.
  void join(ValueId to, const Addend& later) {
    const auto found = addends_.find(to);
    if (found == addends_.end()) return;
    const Addend& earlier = found->second;
    if (earlier.offset == later.offset && earlier.power == later.power && earlier.factor == later.factor &&
        earlier.type == later.type && earlier.folded == later.folded)
      rescalings_.at(later.fold).joins = earlier.fold;
  }

  void join_operands(const Op& add) {
    const auto [x, y] = std::minmax(add.operands[0], add.operands[1]);
    if (x != y && addends_.contains(y)) join(x, addends_.at(y));
  }

  int rank(ValueId value) { return ranks_.of(value, folded_ & stepped_); }
  bool varies(ValueId value) const { return !(graph_.type(value).dims & folded_).empty(); }

  /// Whether `top` is the maximum of `x`, or of some of it.
  bool is_top_of(const Op& top, ValueId x) const {
    if (top.code != Opcode::Reduce || top.attributes.combiner != Opcode::Max) return false;
    const Op& choice = graph_.def(top.operands[0]);
    return top.operands[0] == x || (choice.code == Opcode::Select && choice.operands[1] == x &&
                                    is_number(graph_, choice.operands[2], -HUGE_VAL));
  }

  /// The maximum of `x` that `offset` is computed from. A sum takes the rest of the offset at its end.
  OpId top_behind(ValueId offset, ValueId x, int depth = 6) const {
    const Op& op = graph_.def(offset);
    if (is_top_of(op, x)) return graph_[offset].def;
    for (const ValueId operand : op.operands) {
      if (const OpId top = depth > 0 && ir::is_elementwise(op.code) ? top_behind(operand, x, depth - 1) : OpId())
        return top;
    }
    return {};
  }

  /// Whether the offset is the maximum itself, wherever that is finite.
  bool subtracts_top(const Chain& chain) const {
    const ValueId top = graph_[chain.top].result();
    const Op& op = graph_.def(chain.offset);
    const auto stands_in = [&](int kept) {
      return op.operands[kept] == top && analysis::means_lowest(graph_, op.operands[0], kept == 2, top);
    };
    return chain.offset == top || (op.code == Opcode::Select && (stands_in(1) || stands_in(2)));
  }

  /// Whether the offset is at least the maximum, so that the source's weights are no greater than the rescaled ones.
  bool bounds_top(const Chain& chain) const {
    const Op& op = graph_.def(chain.offset);
    const auto is_raised = [&](int side) {
      Chain inner = chain;
      inner.offset = op.operands[side];
      const Op& other = graph_.def(op.operands[1 - side]);
      return subtracts_top(inner) &&
             (op.code == Opcode::Max || (other.code == Opcode::Log && totals_.contains(other.operands[0])));
    };
    return subtracts_top(chain) ||
           ((op.code == Opcode::Max || op.code == Opcode::Add) && (is_raised(0) || is_raised(1)));
  }

  /// Follows the operand that needs the most passes, down to a difference from a maximum.
  std::optional<Chain> chain_of(OpId sum) {
    Chain chain;
    for (OpId id = sum;;) {
      const Op& op = graph_[id];
      const auto first = op.operands.begin() + (op.code == Opcode::Select ? 1 : 0);
      const auto last = op.code == Opcode::Mma ? first + 2 : op.operands.end();
      const auto need = [&](ValueId operand) { return varies(operand) ? rank(operand) : -1; };
      const auto main = std::ranges::max_element(first, last, {}, need);
      if (main == last || need(*main) < 1) return std::nullopt;
      chain.links.push_back({id, static_cast<int>(main - op.operands.begin())});
      id = graph_[*main].def;
      if (ends_chain(graph_[id], chain)) return classify(chain) ? std::optional(chain) : std::nullopt;
      if (!ir::is_elementwise(graph_[id].code)) return std::nullopt;
    }
  }

  bool ends_chain(const Op& op, Chain& chain) const {
    const bool is_power = op.code == Opcode::Exp || op.code == Opcode::Exp2;
    ValueId exponent = is_power ? op.operands[0] : op.result();
    chain.factor = {};
    if (const Op& scaling = graph_.def(exponent); is_power && scaling.code == Opcode::Mul) {
      const int side = graph_.type(scaling.operands[0]).is_scalar() ? 0 : 1;
      if (!analysis::is_positive(graph_, known_, scaling.operands[side])) return false;
      chain.factor = scaling.operands[side];
      exponent = scaling.operands[1 - side];
    }
    const Op& difference = graph_.def(exponent);
    if (difference.code != Opcode::Sub || varies(difference.operands[1])) return false;
    chain.x = difference.operands[0];
    chain.offset = difference.operands[1];
    chain.top = top_behind(chain.offset, chain.x);
    chain.power = op.code;
    // A lower offset may be what keeps the terms that count in range, or an infinite maximum out of them.
    return chain.top && bounds_top(chain) &&
           (folded_dims(graph_, graph_[chain.top]) & stepped_) == (folded_ & stepped_);
  }

  /// Gives each link its kind, and says whether the sum can then be repaired.
  bool classify(Chain& chain) {
    const ValueId ranked = graph_[chain.top].operands[0];
    const Op& choice = graph_.def(ranked);
    bool is_covered = ranked == chain.x;  // The maximum saw `x` in every term that counts.
    bool is_short = false;                // The terms pass through `f16`, so they must keep their range.
    bool has_late = false;
    for (Link& link : chain.links) {
      const Op& op = graph_[link.op];
      const bool is_sum = &link == chain.links.data();
      const std::optional<Link::Kind> kind = kind_of(op, link.operand, rank(ranked), chain.power, is_sum);
      if (!kind || (is_short && !keeps_range(op, link.operand, *kind))) return false;
      // What is added to the terms left out would have to be counted apart.
      if (chain.power == Opcode::Sub && has_late && kind == Link::Kind::Mask) return false;
      link.kind = *kind;
      has_late = has_late || kind == Link::Kind::Late;
      is_short = is_short || graph_.type(op.result()).element == Element::F16;
      is_covered =
          is_covered || (kind == Link::Kind::Mask && link.operand == 1 && op.operands[0] == choice.operands[0]);
    }
    return is_covered;
  }

  /// Nothing unless `op` is linear in that operand. Whatever has a rank above `early` needs the maximum.
  std::optional<Link::Kind> kind_of(const Op& op, int operand, int early, Opcode power, bool is_sum) {
    using Kind = Link::Kind;
    const auto with = [&](ValueId other, Kind if_early) -> std::optional<Kind> {
      if (rank(other) <= early) return if_early;
      return varies(other) ? std::nullopt : std::optional(Kind::Late);
    };
    if (op.code == Opcode::Reduce || op.code == Opcode::Broadcast) return Kind::Inner;
    if (op.code == Opcode::Select) {
      if (!is_number(graph_, op.operands[3 - operand], 0.0)) return std::nullopt;
      const std::optional<Kind> kind = with(op.operands[0], Kind::Mask);
      return power == Opcode::Sub && kind == Kind::Late ? std::nullopt : kind;
    }
    if (power == Opcode::Sub) {
      const bool shifts = op.code == Opcode::Add || (op.code == Opcode::Sub && operand == 0);
      return shifts && !varies(op.operands[1 - operand]) ? std::optional(Kind::Late) : std::nullopt;
    }
    if (op.code == Opcode::Convert) {
      const Element to = graph_.type(op.result()).element;
      return is_float(to) && bits_of(to) >= 16 && to != Element::F64 ? std::optional(Kind::Inner) : std::nullopt;
    }
    const bool scales = is_sum || op.code == Opcode::Mul || (op.code == Opcode::Div && operand == 0);
    return scales ? with(op.operands[1 - operand], Kind::Inner) : std::nullopt;
  }

  /// Whether weights from 0 to 1 stay so, and no smaller, if `op` is applied only as `kind` says.
  bool keeps_range(const Op& op, int operand, Link::Kind kind) const {
    if (op.code != Opcode::Mul && op.code != Opcode::Div) return true;
    const ValueId other = op.operands[1 - operand];
    const Op& inverse = graph_.def(other);
    const bool inverts = inverse.code == Opcode::Div && is_number(graph_, inverse.operands[0], 1.0);
    return kind == Link::Kind::Late &&
           (op.code == Opcode::Div ? totals_.contains(other) : inverts && totals_.contains(inverse.operands[1]));
  }

  ValueId real(double number) { return b_.constant(Element::F32, number); }
  ValueId zero_if(ValueId condition, ValueId x) { return b_.apply(Opcode::Select, {condition, real(0), x}); }

  ValueId base_for(OpId top) {
    ValueId& base = bases_[top];
    if (!base) ranks_.add_base(base = base_of(b_, graph_[top].result()), graph_[top].result());
    return base;
  }

  /// `link` again, on `x` in place of its operand. A product starts from zero.
  ValueId reapply(const Link& link, ValueId x) {
    const Op& op = graph_[link.op];
    std::vector<ValueId> operands = op.operands;
    operands[link.operand] = x;
    const Element element = graph_.type(op.result()).element;
    if (op.code == Opcode::Convert) return b_.convert(x, element);
    if (op.code == Opcode::Reduce) return b_.reduce(Opcode::Add, x, folded_);
    if (op.code == Opcode::Broadcast) return b_.broadcast(x, graph_.type(op.result()).dims);
    if (op.code == Opcode::Select) operands[3 - link.operand] = b_.constant(graph_.type(x).element, 0.0);
    if (op.code != Opcode::Mma) return b_.apply(op.code, std::move(operands));
    const DimSet dims = (graph_.type(operands[0]).dims | graph_.type(operands[1]).dims) - folded_;
    operands[ir::kAccumulatorOperand] = b_.broadcast(real(0), dims);
    return b_.value(Opcode::Mma, std::move(operands), {element, dims});
  }

  /// Narrows the mask to the terms that a selection keeps, and counts them.
  void add_mask(Rescaling& rescaling, const Link& link) {
    ValueId keeps = graph_[link.op].operands[0];
    if (link.operand == 2) keeps = b_.apply(Opcode::Not, {keeps});
    rescaling.mask = rescaling.mask ? b_.apply(Opcode::And, {rescaling.mask, keeps}) : keeps;
    const ValueId ones = b_.apply(Opcode::Select, {rescaling.mask, real(1), real(0)});
    rescaling.count = b_.reduce(Opcode::Add, b_.broadcast(ones, folded_), folded_);
  }

  ValueId rebuild(const Chain& chain) {
    Rescaling rescaling{chain.top, base_for(chain.top), chain.power, chain.factor};
    const bool shifts = chain.power == Opcode::Sub;
    ValueId sum = b_.apply(Opcode::Sub, {chain.x, rescaling.base});
    if (!shifts) sum = power_of(b_, chain.power, sum, chain.factor);
    for (auto link = chain.links.rbegin(); link != chain.links.rend(); ++link) {
      if (link->kind != Link::Kind::Late) sum = reapply(*link, sum);
    }
    const OpId fold = graph_[sum].def;

    std::vector<ValueId> counts;  // For each mask, of the terms that it and those outside it keep.
    for (const Link& link : chain.links) {
      if (link.kind != Link::Kind::Mask) continue;
      add_mask(rescaling, link);
      counts.push_back(rescaling.count);
    }
    ValueId terms = b_.i64(1);
    for (const DimId dim : folded_) terms = b_.apply(Opcode::Mul, {terms, b_.leaf(Opcode::Extent, dim)});
    const ValueId same = b_.apply(Opcode::Eq, {rescaling.base, chain.offset});
    // Where the maximum is minus infinity, this gives the source's power: 0, or NaN if the offset is that too.
    const ValueId from = shifts ? rescaling.base : graph_[chain.top].result();
    ValueId rest = zero_if(same, b_.apply(Opcode::Sub, {from, chain.offset}));
    ValueId result = shifts ? sum : b_.apply(Opcode::Mul, {sum, power_of(b_, chain.power, rest, chain.factor)});
    for (auto link = chain.links.rbegin(); link != chain.links.rend(); ++link) {
      ValueId& late = shifts ? rest : result;
      if (link->kind == Link::Kind::Late) late = reapply(*link, late);
      if (link->kind != Link::Kind::Mask) continue;
      // A factor that is not finite would make something of a sum of no terms.
      late = zero_if(b_.apply(Opcode::Eq, {counts.back(), real(0)}), late);
      counts.pop_back();
    }
    if (shifts) {
      if (!rescaling.count) rescaling.count = b_.reduce(Opcode::Add, b_.broadcast(real(1), folded_), folded_);
      result = b_.apply(Opcode::Add, {sum, b_.apply(Opcode::Mul, {rescaling.count, rest})});
    }
    result = zero_if(b_.apply(Opcode::Eq, {terms, b_.i64(0)}), result);

    const Op& written = graph_[chain.links[0].op];
    if (written.code == Opcode::Mma && !is_number(graph_, written.operands[ir::kAccumulatorOperand], 0.0))
      result = b_.apply(Opcode::Add, {written.operands[ir::kAccumulatorOperand], result});
    graph_[sum].name = graph_[written.result()].name;
    result = b_.broadcast(result, graph_.type(written.result()).dims);
    if (is_total(chain)) totals_.insert(result);
    rescalings_[fold] = rescaling;
    const auto is_inner = [](const Link& link) { return link.kind == Link::Kind::Inner; };
    if (written.code == Opcode::Mma && std::ranges::all_of(chain.links, is_inner)) {
      const Addend addend{fold, chain.offset, chain.power, chain.factor, graph_.type(sum), folded_};
      join(written.operands[ir::kAccumulatorOperand], addend);
      if (has_one_user(written.result())) addends_.emplace(result, addend);
    }
    return result;
  }

  /// Whether it sums just the exponentials of all that the maximum saw.
  bool is_total(const Chain& chain) const {
    const size_t masks = graph_[chain.top].operands[0] == chain.x ? 0 : 1;
    return chain.power != Opcode::Sub && graph_[chain.links[0].op].code == Opcode::Reduce &&
           chain.links.size() == 1 + masks && folded_ == folded_dims(graph_, graph_[chain.top]) && subtracts_top(chain);
  }

  Kernel& graph_;
  DimSet stepped_;
  Ranks& ranks_;
  analysis::LaunchFacts known_{graph_, {}, ir::first_of_each(graph_)};
  ir::Structure structure_{graph_};  ///< As it was at first.
  ir::Rewriter b_;
  std::map<ValueId, Addend> addends_;  ///< By what stands for each.
  DimSet folded_;                      ///< By the sum in hand.
  std::map<OpId, ValueId> bases_;
  std::set<ValueId> totals_;  ///< Sums that are at least 1, unless they have no term.
  std::map<OpId, Rescaling> rescalings_;
};

}  // namespace

std::map<OpId, Rescaling> rescale_sums(Kernel& graph, DimSet stepped, Ranks& ranks) {
  return Rescaler(graph, stepped, ranks).run();
}

ValueId base_of(ir::Builder& b, ValueId top) {
  const ValueId is_lowest = b.apply(Opcode::Eq, {top, b.constant(Element::F32, -HUGE_VAL)});
  return b.apply(Opcode::Select, {is_lowest, b.constant(Element::F32, 0.0), top});
}

}  // namespace tkw::derive
