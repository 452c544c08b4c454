#include "compiler/sema/tuning/bounds.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "compiler/sema/tuning/marks.h"

namespace tkw::sema {
namespace {

using ir::Op;
using ir::Opcode;
using ir::OpId;
using ir::ValueId;

constexpr int kMostDepth = 32;
constexpr size_t kMostTerms = 16;
constexpr size_t kMostUsers = 256;

class Bounds {
 public:
  Bounds(const ir::Kernel& kernel, const ir::Structure& structure, const Forms& forms, const Op& power)
      : kernel_(kernel), structure_(structure), forms_(forms), power_(power) {}

  bool holds() { return cancels(expand(power_.operands[0], kMostDepth), kMostDepth); }

 private:
  bool spans(ValueId value) const { return forms_.spans(kernel_.type(value).dims); }
  /// Whether it is the same for all terms, wherever the dimension is cut.
  bool is_fixed(ValueId value) const { return forms_[value].is(Form::Kind::Free) && !spans(value); }

  /// Whether the sum comes to nothing if a tile is put in place of the extreme of it that the sum has.
  bool cancels(const Shift& sum, int depth) {
    if (sum.empty() || --budget_ < 0 || depth == 0) return sum.empty();
    return std::ranges::any_of(sum.terms(), [&](const auto& term) {
      const auto& [atom, weight] = term;
      const Op& op = kernel_.def(atom);
      const bool reduces =
          op.code == Opcode::Reduce && is_idempotent(op.attributes.combiner) && forms_.spans(crossed_by(kernel_, op));
      if (spans(atom) || (!reduces && op.code != Opcode::Max && op.code != Opcode::Min && op.code != Opcode::Select))
        return false;
      // A selection here only stands a constant in for minus infinity, or the atom would not cancel.
      const Shift others = sum - (Shift(atom) * weight);
      return std::ranges::any_of(
          std::span(op.operands).subspan(op.code == Opcode::Select ? 1 : 0), [&](ValueId operand) {
            return !is_fixed(operand) && cancels(others + (expand(operand, kMostDepth) * weight), depth - 1);
          });
    });
  }

  /// As a sum of multiples of values, without those that are fixed.
  const Shift& expand(ValueId value, int depth) {
    value = forms_.first_spelling(value);
    if (const auto known = expanded_.find(value); known != expanded_.end()) return known->second;
    const Shift sum = is_fixed(value) ? Shift() : depth > 0 ? expand_once(value, depth - 1) : Shift(value);
    return expanded_[value] = sum.terms().size() <= kMostTerms ? sum : Shift(value);
  }

  Shift expand_once(ValueId value, int depth) {
    const Op& op = kernel_.def(value);
    const auto operand = [&](int i) { return expand(op.operands[i], depth); };
    const auto fixed = [&](int i) { return is_fixed(op.operands[i]); };
    const auto product = [&] { return operand(fixed(0) ? 1 : 0) * forms_.weight_of(op.operands[fixed(0) ? 0 : 1]); };
    if (!is_float(kernel_.type(value).element)) return Shift(value);
    switch (op.code) {
      case Opcode::Add: return operand(0) + operand(1);
      case Opcode::Sub: return operand(0) - operand(1);
      case Opcode::Neg: return Shift() - operand(0);
      case Opcode::Convert:
      case Opcode::Broadcast: return operand(0);
      case Opcode::Mul: return fixed(0) || fixed(1) ? product() : Shift(value);
      case Opcode::Fma: return fixed(0) || fixed(1) ? product() + operand(2) : Shift(value);
      case Opcode::Div: return fixed(1) ? operand(0) * forms_.weight_of(op.operands[1]).inverse() : Shift(value);
      case Opcode::Select:
        for (const int kept : {1, 2}) {
          const auto masks_power = [&](ValueId conjunct) { return is_used_only_if(conjunct, kept); };
          if (spans(value) && std::ranges::all_of(conjuncts_of(op.operands[0], kept), masks_power))
            return operand(kept);
        }
        return Shift(value);
      default: return Shift(value);
    }
  }

  /// Those that all hold where a selection by `condition` takes that operand, or the one that fails.
  std::set<ValueId> conjuncts_of(ValueId condition, int kept) const {
    std::set<ValueId> conjuncts;
    for (std::vector<ValueId> open = {condition}; !open.empty();) {
      const ValueId value = forms_.first_spelling(open.back());
      open.pop_back();
      const Op& op = kernel_.def(value);
      if (conjuncts.insert(value).second && kept == 1 && op.code == Opcode::And)
        open.insert(open.end(), op.operands.begin(), op.operands.end());
    }
    std::erase_if(conjuncts, [&](ValueId value) { return kept == 1 && kernel_.def(value).code == Opcode::And; });
    return conjuncts;
  }

  /// Whether every use of the power leads to that operand of a selection that has this conjunct.
  bool is_used_only_if(ValueId conjunct, int kept) const {
    std::set<ValueId> seen;
    for (std::vector<ValueId> open = {power_.result()}; !open.empty();) {
      const ValueId value = open.back();
      open.pop_back();
      for (const OpId id : structure_.users(value)) {
        const Op& user = kernel_[id];
        if (user.code == Opcode::Select && user.operands[3 - kept] != value &&
            conjuncts_of(user.operands[0], kept).contains(conjunct))
          continue;
        if (!is_elementwise(user.code) || seen.size() == kMostUsers) return false;
        if (seen.insert(user.result()).second) open.push_back(user.result());
      }
    }
    return true;
  }

  const ir::Kernel& kernel_;
  const ir::Structure& structure_;
  const Forms& forms_;
  const Op& power_;
  std::map<ValueId, Shift> expanded_;
  int budget_ = 256;
};

}  // namespace

bool is_bounded(const ir::Kernel& kernel, const ir::Structure& structure, const Forms& forms, const Op& power) {
  return Bounds(kernel, structure, forms, power).holds();
}

}  // namespace tkw::sema
