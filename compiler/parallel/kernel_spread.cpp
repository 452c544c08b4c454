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
  Solver(const ir::Kernel& kernel, DimId dim, std::vector<Spread> given)
      : kernel_(kernel), dim_(dim), tensors_(std::move(given)), values_(kernel.values.size(), Spread::Zero) {}

  std::optional<std::vector<Spread>> run() && {
    while (std::exchange(has_changed_, false) && !has_failed_) {
      for (const OpId id : structure_.ops()) visit(id);
    }
    return has_failed_ ? std::nullopt : std::optional(std::move(tensors_));
  }

 private:
  Spread of(ValueId value) const { return values_[value.index]; }
  bool has_it(DimSet dims) const { return dim_ && dims.contains(dim_); }
  bool names_it(const Op& op) const { return std::ranges::count(op.attributes.dims, dim_) > 0; }
  /// If so, what is done across a tile is only a part of what is done across a shard.
  bool is_cut() const { return !is_whole(kernel_, dim_); }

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
      if (axis >= declared.dims.size() || DimId(declared.dims[axis]) != dim_) {
        selector = join(selector, of(index));
        continue;
      }
      is_sharded = true;
      selector = join(selector, Spread::Local);
      has_failed_ = has_failed_ || kernel_.def(index).code != Opcode::Position || !names_it(kernel_.def(index));
    }
    for (size_t i = ir::kFirstIndexOperand + indices_of(op).size(); i < op.operands.size(); ++i)
      selector = join(selector, of(op.operands[i]));
    Spread& tensor = tensors_[op.attributes.param.index];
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
    if (crosses || names_it(op)) return Spread::Unknown;
    Spread all = Spread::Same;
    for (const ValueId each : op.operands) all = join(all, of(each));
    return is_complete(all) ? all : Spread::Unknown;
  }

  const ir::Kernel& kernel_;
  const ir::Structure structure_{kernel_};
  DimId dim_;
  std::vector<Spread> tensors_;
  std::vector<Spread> values_;
  std::map<OpId, Spread> guards_;  ///< For each loop and branch, and under no id for the whole body.
  bool has_changed_ = true;
  bool has_failed_ = false;
};

}  // namespace

std::optional<Outcome> outcome_of(const ir::Kernel& kernel, DimId dim, std::vector<Spread> given) {
  std::optional<int64_t> unit = 1;
  if (dim) {
    const Formula extent = Formula::leaf(Formula::Kind::Extent, dim.index);
    if (kernel[dim].extent || kernel[dim].twin_of || mentions(definitions_in(kernel), extent)) return std::nullopt;
    unit = unit_under(assumptions_of(kernel), extent);
  }
  std::optional<std::vector<Spread>> found = unit ? Solver(kernel, dim, std::move(given)).run() : std::nullopt;
  if (!found) return std::nullopt;
  for (const ir::ParamId id : kernel.params.ids()) {
    const std::vector<int>& dims = kernel[id].dims;
    const bool is_sharded = dim && std::ranges::count(dims, dim.index) > 0;
    const Spread spread = (*found)[id.index];
    if (is_sharded ? !is_complete(spread) : spread == Spread::Local || spread == Spread::Unknown) return std::nullopt;
    // A shard could end in the middle of a byte.
    if (is_sharded && bits_of(kernel[id].element) < 8 && dims.back() == dim.index) return std::nullopt;
  }
  return Outcome{std::move(*found), *unit};
}

}  // namespace tkw::parallel
