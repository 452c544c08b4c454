#include "compiler/gradient/divisions.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "compiler/derive/folds.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"

namespace tkw::gradient {
namespace {

/// Factors may share their branches, so this bounds the search.
constexpr int kMostLinks = 8;

/// An operation on the way from the weights to the term, and its operand that comes from them.
struct Link {
  const Op* op = nullptr;
  int operand = 0;
  bool is_late = false;  ///< Its other operands are the same for all terms, so it can be applied to the sum.
};

class Divider {
 public:
  explicit Divider(Kernel& graph) : graph_(graph), b_(graph) {}

  void run() {
    b_.run([&](OpId id) {
      const Op& op = graph_[id];
      const bool sums =
          is_plain_product(graph_, op) || (op.code == Opcode::Reduce && op.attributes.combiner == Opcode::Add);
      folded_ = derive::folded_dims(graph_, op);
      for (int i = 0; sums && graph_.type(op.result()).element == Element::F32 && i < (op.code == Opcode::Mma ? 2 : 1);
           ++i) {
        std::vector<Link> links;
        if (find_links(op.operands[i], links, 0) && is_worthwhile(links))
          return b_.replace(op.result(), rebuild(op, i, links));
      }
      b_.keep(id);
    });
    ir::remove_dead_code(graph_);
  }

 private:
  bool varies(ValueId x) const { return !(graph_.type(x).dims & folded_).empty(); }
  bool is_number(ValueId x, double number) const { return ir::constant_of(graph_, x) == Number(number); }

  bool is_maximum(ValueId x) const {
    const Op& op = graph_.def(x);
    if (op.code == Opcode::Reduce)
      return op.attributes.combiner == Opcode::Max && derive::folded_dims(graph_, op) == folded_;
    if (op.code == Opcode::Select) return is_maximum(op.operands[ir::constant_of(graph_, op.operands[1]) ? 2 : 1]);
    if (op.code == Opcode::Max && is_maximum(op.operands[1])) return true;
    return (op.code == Opcode::WithDerivative || op.code == Opcode::Max) && is_maximum(op.operands[0]);
  }

  bool is_weight(const Op& op) const {
    if (op.code != Opcode::Exp && op.code != Opcode::Exp2) return false;
    const Op& difference = graph_.def(op.operands[0]);
    return difference.code == Opcode::Sub && is_maximum(difference.operands[1]);
  }

  /// The divisor, if this link divides by something that all terms share.
  ValueId divisor_of(const Link& link) const {
    if (link.op->code != Opcode::Div && link.op->code != Opcode::Mul) return {};
    const ValueId other = link.op->operands[1 - link.operand];
    if (varies(other)) return {};
    if (link.op->code == Opcode::Div) return other;
    const Op& inverse = graph_.def(other);
    return inverse.code == Opcode::Div && is_number(inverse.operands[0], 1) ? inverse.operands[1] : ValueId();
  }

  /// From the inside out.
  bool find_links(ValueId term, std::vector<Link>& links, int depth) const {
    const Op& op = graph_.def(term);
    if (is_weight(op)) return true;
    const Element element = graph_.type(term).element;
    for (int i = 0; depth < kMostLinks && i < std::ssize(op.operands); ++i) {
      const bool is_linear = op.code == Opcode::Mul || (op.code == Opcode::Div && i == 0) ||
                             (op.code == Opcode::Convert && bits_of(element) >= 16 && element != Element::F64) ||
                             (op.code == Opcode::Select && i > 0 && is_number(op.operands[3 - i], 0));
      if (!is_linear || !find_links(op.operands[i], links, depth + 1)) continue;
      Link& link = links.emplace_back(Link{&op, i});
      link.is_late = op.code == Opcode::Select ? !varies(op.operands[0]) : static_cast<bool>(divisor_of(link));
      return true;
    }
    return false;
  }

  /// A selection among the terms must not pass a division, which would make a NaN of a sum of none.
  bool is_worthwhile(const std::vector<Link>& links) const {
    bool divides = false;
    for (const Link& link : links) {
      if (divides && link.op->code == Opcode::Select && !link.is_late) return false;
      divides = divides || divisor_of(link);
    }
    return divides;
  }

  ValueId reapply(const Link& link, ValueId x) {
    if (link.op->code == Opcode::Convert) return b_.convert(x, graph_.type(link.op->result()).element);
    std::vector<ValueId> operands = link.op->operands;
    operands[link.operand] = x;
    if (link.op->code == Opcode::Select) operands[3 - link.operand] = b_.constant(graph_.type(x).element, 0.0);
    return b_.apply(link.op->code, std::move(operands));
  }

  /// A sum over an empty dimension stays 0. The source sees to that itself if it tests the total for 0.
  ValueId safe_divisor(ValueId divisor) {
    for (const DimId dim : folded_) {
      if (graph_[dim].extent && graph_[dim].extent->as_integer() > 0) continue;
      const ValueId is_empty = b_.apply(Opcode::Eq, {b_.leaf(Opcode::Extent, dim), b_.i64(0)});
      divisor = b_.apply(Opcode::Select, {is_empty, b_.constant(Element::F32, 1.0), divisor});
    }
    return divisor;
  }

  ValueId rebuild(const Op& sum, int operand, const std::vector<Link>& links) {
    ValueId term = links[0].op->operands[links[0].operand];
    for (const Link& link : links) term = link.is_late ? term : reapply(link, term);
    std::vector<ValueId> operands = sum.operands;
    operands[operand] = b_.broadcast(term, graph_.type(sum.operands[operand]).dims);
    ValueId result = b_.value(sum.code, std::move(operands), graph_.type(sum.result()), sum.attributes);
    for (const Link& link : links) {
      if (!link.is_late) continue;
      const ValueId divisor = divisor_of(link);
      if (!divisor) {
        result = reapply(link, result);
        continue;
      }
      const auto guards = [&](const Link& other) {
        const Op& test = graph_.def(other.op->operands[0]);
        return &other > &link && other.op->code == Opcode::Select && other.operand == 2 && test.code == Opcode::Eq &&
               test.operands[0] == divisor && is_number(test.operands[1], 0) &&
               graph_.def(divisor).code == Opcode::Reduce && graph_.def(divisor).attributes.combiner == Opcode::Add &&
               derive::folded_dims(graph_, graph_.def(divisor)) == folded_;
      };
      result = b_.apply(Opcode::Div, {result, std::ranges::any_of(links, guards) ? divisor : safe_divisor(divisor)});
    }
    return result;
  }

  Kernel& graph_;
  ir::Rewriter b_;
  DimSet folded_;  ///< By the sum in hand.
};

}  // namespace

void divide_last(Kernel& graph) { Divider(graph).run(); }

}  // namespace tkw::gradient
