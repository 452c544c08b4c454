#include "compiler/parallel/kernel_spread.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/ir/structure.h"
#include "compiler/parallel/formulas.h"

namespace tkw::parallel {
namespace {

using ir::Op;
using ir::Opcode;
using ir::OpId;
using ir::ValueId;

/// Raises the spreads of values and tensors until every operation agrees with them. The order of accesses is ignored: a
/// tensor has one spread throughout.
class Solver {
 public:
  Solver(const ir::Kernel& kernel, const Sharded& sharded, Outcome given)
      : kernel_(kernel), sharded_(sharded), outcome_(std::move(given)), values_(kernel.values.size(), Spread::Zero) {}

  std::optional<Outcome> run() && {
    while (std::exchange(has_changed_, false) && !has_failed_) {
      for (const OpId id : structure_.ops()) visit(id);
    }
    return has_failed_ ? std::nullopt : std::optional(std::move(outcome_));
  }

 private:
  Spread of(ValueId value) const { return values_[value.index]; }
  bool has_it(DimSet dims) const { return dim_ && dims.contains(dim_); }
  bool names_it(const Op& op) const { return std::ranges::count(op.attributes.dims, dim_) > 0; }
  /// If so, what is done across a tile is only a part of what is done across a shard.
  bool is_cut() const { return !is_whole(kernel_, dim_); }

  /// What gives a value, but for repeating it.
  const Op& source_of(ValueId value) const {
    const Op& op = kernel_.def(value);
    return op.code == Opcode::Broadcast ? source_of(op.operands[0]) : op;
  }

  bool is_leaf(ValueId value, Opcode code, DimId dim) const {
    return source_of(value).code == code && source_of(value).attributes.dims[0] == dim;
  }

  /// `H / G`, or the extent of a dimension that is defined so.
  bool is_group_size(const Op& op) const {
    if (op.code == Opcode::Div)
      return is_leaf(op.operands[0], Opcode::Extent, dim_) && is_leaf(op.operands[1], Opcode::Extent, groups_);
    if (op.code != Opcode::Extent) return false;
    const ir::Dim& dim = kernel_[op.attributes.dims[0]];
    return !dim.ragged && dim.extent && sharded_.is_group_size(*dim.extent);
  }

  /// Whether a subscript is the group of each position, and so counts from a rank's first group in its shard:
  /// `@H / (H / G)`, `@H * G / H`, or `@H / 4` with groups of that size.
  bool finds_group(ValueId index) {
    const Op& quotient = source_of(index);
    if (quotient.code != Opcode::Div || is_float(kernel_.type(index).element)) return false;
    const Op& dividend = source_of(quotient.operands[0]);
    const Op& divisor = source_of(quotient.operands[1]);
    const auto is_scaled = [&](size_t position) {
      return is_leaf(dividend.operands[position], Opcode::Position, dim_) &&
             is_leaf(dividend.operands[1 - position], Opcode::Extent, groups_);
    };
    if (dividend.code == Opcode::Mul)
      return (is_scaled(0) || is_scaled(1)) && is_leaf(quotient.operands[1], Opcode::Extent, dim_);
    if (!is_leaf(quotient.operands[0], Opcode::Position, dim_)) return false;
    if (divisor.code != Opcode::Constant) return is_group_size(divisor);
    const int64_t size = std::get<int64_t>(divisor.attributes.number);
    return size > 0 && outcome_.require_group_size(size);
  }

  void raise(Spread& known, Spread found) {
    found = join(known, found);
    has_changed_ = has_changed_ || found != known;
    known = found;
  }

  /// Of whatever decides whether an operation runs, and on which elements.
  Spread guard_of(OpId id) {
    Spread guard = guards_[OpId()];
    for (; id; id = structure_.parent(id)) guard = join(guard, guards_[id]);
    return guard;
  }

  void visit(OpId id) {
    const Op& op = kernel_[id];
    const OpId parent = structure_.parent(id);
    // Groups may only be reached from their positions, so no tile has them.
    has_failed_ = has_failed_ || (groups_ && span_of(kernel_, op).contains(groups_));
    switch (op.code) {
      case Opcode::Ragged: return raise(guards_[OpId()], of(op.operands[0]));
      case Opcode::Where: return raise(guards_[parent], of(op.operands[0]));
      case Opcode::Yield:
        if (parent && kernel_[parent].code == Opcode::While && structure_.block(id) == kernel_[parent].regions[0])
          raise(guards_[parent], of(op.operands[0]));
        return;
      case Opcode::If: raise(guards_[id], of(op.operands[0])); return carry(id);
      case Opcode::For: raise(guards_[id], names_it(op) ? Spread::Local : Spread::Zero); return carry(id);
      case Opcode::While: return carry(id);
      case Opcode::Load:
      case Opcode::Store:
      case Opcode::Atomic: return access(id);
      case Opcode::Print: return;
      case Opcode::Assert: has_failed_ = has_failed_ || !is_complete(join(of(op.operands[0]), guard_of(id))); return;
      default: break;
    }
    const bool is_known = ir::is_leaf(op.code) || ir::is_elementwise(op.code) || ir::is_across_tile(op.code);
    has_failed_ = has_failed_ || !is_known || !op.regions.empty();
    for (const ValueId result : op.results) raise(values_[result.index], computed(op, result));
  }

  void carry(OpId id) {
    for (const ir::Carried& carried : carried_by(kernel_, id)) {
      Spread spread = names_it(kernel_[id]) ? Spread::Unknown : Spread::Zero;
      for (const ir::Use use : carried.sources) spread = join(spread, of(value_of(kernel_, use)));
      spread = selected(spread, guards_[id]);
      raise(values_[carried.result.index], spread);
      for (const ValueId argument : carried.arguments) raise(values_[argument.index], spread);
    }
  }

  void access(OpId id) {
    const Op& op = kernel_[id];
    const Parameter& declared = kernel_[op.attributes.param];
    bool is_sharded = false;
    Spread selector = of(op.operands[ir::kMaskOperand]);
    for (size_t axis = 0; axis < indices_of(op).size(); ++axis) {
      const ValueId index = indices_of(op)[axis];
      if (axis >= declared.dims.size() || !sharded_.has(declared.dims[axis])) {
        selector = join(selector, of(index));
        continue;
      }
      is_sharded = true;
      selector = join(selector, Spread::Local);
      const bool is_own =
          declared.dims[axis] == sharded_.dim ? is_leaf(index, Opcode::Position, dim_) : finds_group(index);
      has_failed_ = has_failed_ || !is_own;
    }
    for (size_t i = ir::kFirstIndexOperand + indices_of(op).size(); i < op.operands.size(); ++i)
      selector = join(selector, of(op.operands[i]));
    Spread& tensor = outcome_.parameters[op.attributes.param.index];
    const Spread data = of(op.operands[ir::kDataOperand]);
    if (op.code == Opcode::Load) return raise(values_[op.result().index], selected(join(tensor, data), selector));

    selector = join(selector, guard_of(id));
    const Opcode combiner = op.attributes.combiner;
    if (op.code == Opcode::Store) {
      raise(tensor, selected(data, selector));
    } else if (is_sharded || !dim_ || (!is_cut() && !has_it(span_of(kernel_, op)))) {
      raise(tensor, selected(combined(combiner, tensor, data), selector));
    } else {
      raise(tensor, is_cut() ? Spread::Unknown : combined(combiner, tensor, folded(combiner, join(data, selector))));
    }
    // Ranks might take the updates in different orders.
    for (const ValueId old : op.results) raise(values_[old.index], is_sharded ? tensor : Spread::Unknown);
  }

  Spread computed(const Op& op, ValueId result) const {
    const auto operand = [&](size_t i) { return of(op.operands[i]); };
    const Opcode combiner = op.attributes.combiner;
    const Element element = kernel_.type(result).element;
    const bool crosses = has_it(span_of(kernel_, op) - kernel_.type(result).dims);
    const auto fold = [&](Opcode by, Spread terms) { return is_cut() ? Spread::Unknown : folded(by, terms); };
    switch (op.code) {
      case Opcode::Constant: return is_true(op.attributes.number) ? Spread::Same : Spread::Zero;
      case Opcode::Broadcast: return operand(0);
      case Opcode::Select: return selected(join(operand(1), operand(2)), operand(0));
      case Opcode::Neg: return combined(Opcode::Add, Spread::Zero, operand(0));
      case Opcode::Sub: return combined(Opcode::Add, operand(0), operand(1));
      case Opcode::Add:
      case Opcode::Mul:
      case Opcode::Max:
      case Opcode::Min: return combined(op.code, operand(0), operand(1));
      case Opcode::Fma: return combined(Opcode::Add, combined(Opcode::Mul, operand(0), operand(1)), operand(2));
      case Opcode::Div:
        if (is_group_size(op)) return Spread::Same;
        if (is_float(element) && operand(1) == Spread::Same) return combined(Opcode::Mul, operand(0), operand(1));
        break;
      case Opcode::Convert:
        // A part of a sum may be rounded, but may not saturate or wrap.
        if (operand(0) == Spread::Zero) return Spread::Zero;
        if (is_float(kernel_.type(op.operands[0]).element) && is_float(element) && bits_of(element) >= 16)
          return operand(0);
        break;
      case Opcode::Lt:
        // No shard is empty.
        if (operand(0) == Spread::Zero && kernel_.def(op.operands[0]).code == Opcode::Constant &&
            kernel_.def(op.operands[1]).code == Opcode::Extent && names_it(kernel_.def(op.operands[1])))
          return Spread::Same;
        break;
      case Opcode::Reduce:
        if (crosses) return fold(combiner, operand(0));
        if (operand(0) == Spread::Zero && combiner == Opcode::Add) return Spread::Zero;
        if (operand(0) == folded(combiner, Spread::Local)) return operand(0);
        break;
      case Opcode::Mma: {
        const Spread terms = combined(Opcode::Mul, operand(0), operand(1));
        return combined(Opcode::Add, crosses ? fold(Opcode::Add, terms) : terms, operand(ir::kAccumulatorOperand));
      }
      default: break;
    }
    // This takes in the position, the extent and the workgroup along the dimension, which differ in a shard.
    if (crosses || names_it(op) || std::ranges::count(op.attributes.dims, groups_) > 0) return Spread::Unknown;
    Spread all = Spread::Same;
    for (const ValueId each : op.operands) all = join(all, of(each));
    return is_complete(all) ? all : Spread::Unknown;
  }

  const ir::Kernel& kernel_;
  const ir::Structure structure_{kernel_};
  Sharded sharded_;
  DimId dim_ = sharded_.dim ? DimId(*sharded_.dim) : DimId();
  DimId groups_ = sharded_.groups ? DimId(*sharded_.groups) : DimId();
  Outcome outcome_;
  std::vector<Spread> values_;
  std::map<OpId, Spread> guards_;  ///< For each loop and branch, and under no id for the whole body.
  bool has_changed_ = true;
  bool has_failed_ = false;
};

}  // namespace

std::optional<Outcome> outcome_of(const ir::Kernel& kernel, const Sharded& sharded, std::vector<Spread> given) {
  const std::optional<int64_t> unit = unit_under(assumptions_of(kernel), sharded);
  if (!unit || sharded.changes(definitions_in(kernel))) return std::nullopt;
  for (const DimId id : kernel.dims.ids()) {
    if (sharded.has(id.index) && (kernel[id].extent || kernel[id].twin_of)) return std::nullopt;
    if (id.index == sharded.groups && !is_whole(kernel, id)) return std::nullopt;
  }
  std::optional<Outcome> outcome = Solver(kernel, sharded, {std::move(given), *unit}).run();
  if (!outcome) return std::nullopt;
  for (const ir::ParamId id : kernel.params.ids()) {
    const std::vector<int>& dims = kernel[id].dims;
    const auto axes = std::ranges::count_if(dims, [&](int dim) { return sharded.has(dim); });
    const Spread spread = outcome->parameters[id.index];
    if (axes > 1 || !can_hold(axes > 0, spread)) return std::nullopt;
    // A shard could end in the middle of a byte.
    if (axes > 0 && bits_of(kernel[id].element) < 8 && sharded.has(dims.back())) return std::nullopt;
  }
  return outcome;
}

}  // namespace tkw::parallel
