#include "compiler/source/implied.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/ir/dead_code.h"
#include "compiler/ir/function.h"
#include "compiler/ir/rewriter.h"
#include "runtime/module/error.h"

namespace tkw::source {
namespace {

using namespace ir;

class MaskDropper {
 public:
  explicit MaskDropper(Kernel& kernel) : kernel_(kernel), b_(kernel) {}

  void run() {
    b_.run([&](OpId id) { rewrite(id); });
  }

 private:
  void rewrite(OpId id) {
    Op& op = kernel_[id];
    switch (op.code) {
      case Opcode::Where: present_.insert(op.operands[0]); break;
      case Opcode::If:
        if (is_implied(op.operands[0])) return b_.replace_results(id, b_.splice(op.regions[0]));
        break;
      case Opcode::Select:
        // Sema would choose a side at once, and lose the dimensions of the other.
        if (const std::optional<Number> truth = constant_of(kernel_, op.operands[0])) {
          const ValueId chosen = op.operands[is_true(*truth) ? 1 : 2];
          return b_.replace(op.result(), b_.broadcast(chosen, kernel_.type(op.result()).dims));
        }
        break;
      case Opcode::Reduce:
        if (const ValueId start = start_of_step(op)) return b_.replace(op.result(), start);
        [[fallthrough]];
      case Opcode::Scan: unmask(op.operands[0], op.attributes.combiner); break;
      case Opcode::Mma: unmask_product(op); break;
      case Opcode::ReduceWith:
      case Opcode::ScanWith:
        op.operands[0] = rest_of(op.operands[0]);
        absorb_mask(b_, id);
        break;
      case Opcode::ArgReduce:
      case Opcode::TopK:
      case Opcode::Store:
      case Opcode::Atomic: op.operands[kMaskOperand] = rest_of(op.operands[kMaskOperand]); break;
      default: break;
    }
    if (op.code != Opcode::For) return b_.keep(id);
    const std::set<ValueId> outer = present_;
    b_.keep(id);
    unmask_assignments(kernel_[op.regions[0]]);
    present_ = outer;
  }

  /// Slots are numbered from the least position of a step, whatever `where` leaves out. Source has no such reduction,
  /// so this has each element that is left work out the start. It gives nothing for any other reduction.
  ValueId start_of_step(const Op& reduction) {
    const ValueId position = reduction.operands[0];
    if (kernel_.def(position).code != Opcode::Position) return {};
    const DimId dim = reduction.attributes.dims[0];
    DimSet span;
    for (const ValueId conjunct : present_) {
      if (kernel_.type(conjunct).dims.contains(dim)) span |= kernel_.type(conjunct).dims;
    }
    if (span.empty() || !kernel_[dim].step_by) return {};
    ValueId place = position;
    for (const std::optional<Formula>& size : {kernel_[dim].split_by, kernel_[dim].step_by}) {
      if (size) place = b_.apply(Opcode::Mod, {place, size_of(*size)});
    }
    // A reduction across workgroups of a tuned size would be refused, and the slots have such a dimension anyway.
    DimSet over{dim};
    for (const DimId other : span) {
      if (!kernel_[other].split_by || kernel_[other].split_by->as_integer()) over.insert(other);
    }
    return b_.reduce(Opcode::Min, b_.broadcast(b_.apply(Opcode::Sub, {position, place}), span), over);
  }

  ValueId size_of(const Formula& size) {
    if (const std::optional<int64_t> constant = size.as_integer()) return b_.i64(*constant);
    if (size.kind == Formula::Kind::Symbol)
      return b_.value(Opcode::Symbol, {}, {Element::I64}, {.symbol = SymbolId(size.index)});
    throw Error(fmt::format(
        "the slots of `{}` cannot be written under a `where`, unless each size is one number or symbol", kernel_.name));
  }

  /// Whether the enclosing loops say that it holds.
  bool is_implied(ValueId condition) const {
    const Op& op = kernel_.def(condition);
    const auto is_part_implied = [&](ValueId part) { return is_implied(part); };
    return present_.contains(condition) ||
           (op.code == Opcode::And && std::ranges::all_of(op.operands, is_part_implied));
  }

  ValueId rest_of(ValueId mask) {
    if (is_implied(mask)) return b_.boolean(true);
    const Op& op = kernel_.def(mask);
    return op.code == Opcode::And && is_implied(op.operands[0]) ? op.operands[1] : mask;
  }

  bool keeps_dims(const Op& select) const { return kernel_.type(select.operands[1]) == kernel_.type(select.result()); }

  void unmask(ValueId& x, Opcode combiner) const {
    for (const Op* op = &kernel_.def(x); op->code == Opcode::Select; op = &kernel_.def(x)) {
      const bool gives_identity =
          constant_of(kernel_, op->operands[2]) == identity_of(combiner, kernel_.type(x).element);
      if (!gives_identity || !is_implied(op->operands[0]) || !keeps_dims(*op)) return;
      x = op->operands[1];
    }
  }

  void unmask_product(Op& op) const {
    const DimSet summed = kernel_.type(op.operands[0]).dims - kernel_.type(op.result()).dims;
    for (ValueId& operand : std::span(op.operands).first(2)) {
      // A conjunct applies to a product only if it cuts the terms.
      const Op& choice = kernel_.def(operand);
      if (choice.code == Opcode::Select && !(kernel_.type(choice.operands[0]).dims & summed).empty())
        unmask(operand, Opcode::Add);
    }
    if (term_masks_of(op).empty()) return;
    op.operands.erase(std::remove_if(op.operands.begin() + kFirstTermMaskOperand, op.operands.end(),
                                     [&](ValueId mask) { return is_implied(mask); }),
                      op.operands.end());
    if (term_masks_of(op).empty()) op.operands.resize(kAllPresentOperand);
  }

  void unmask_assignments(const Block& body) {
    std::vector<ValueId>& next = kernel_[body.ops.back()].operands;
    for (size_t i = 0; i < next.size(); ++i) {
      const Op& op = kernel_.def(next[i]);
      if (op.code == Opcode::Select && op.operands[2] == body.arguments[i] && is_implied(op.operands[0]))
        next[i] = op.operands[1];
    }
  }

  Kernel& kernel_;
  Rewriter b_;
  std::set<ValueId> present_;
};

/// Opens the block with a copy of whatever its `Where`s or `Ragged`s need from within it.
void isolate_constraints(Kernel& kernel, BlockId block) {
  const std::vector<OpId> ops = std::exchange(kernel[block].ops, {});
  const std::set<OpId> own(ops.begin(), ops.end());
  const auto constrains = [&](OpId id) { return has_effects(kernel[id].code, kConstrains); };
  Builder b(kernel, block);
  Cloner cloner(b);
  for (const OpId id : ops) {
    if (!constrains(id)) continue;
    ValueId& operand = kernel[id].operands[0];
    operand = cloner.clone_slice(operand, [&](ValueId value) { return own.contains(kernel[value].def); });
    b.append(id);
  }
  for (const OpId id : ops) {
    if (!constrains(id)) b.append(id);
    for (const BlockId region : kernel[id].regions) isolate_constraints(kernel, region);
  }
}

void drop_broadcasts(Kernel& kernel, Op& op) {
  const auto source_of = [&](ValueId x) {
    while (kernel.def(x).code == Opcode::Broadcast) x = kernel.def(x).operands[0];
    return x;
  };
  const bool assigns = op.code == Opcode::For || op.code == Opcode::While || op.code == Opcode::Yield;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const ValueId written = std::exchange(op.operands[i], source_of(op.operands[i]));
    DimSet dims;
    for (const ValueId operand : op.operands) dims |= kernel.type(operand).dims;
    const bool keeps_dims = dims.contains(kernel.type(written).dims) &&
                            (op.code != Opcode::Select || i != 0 || !constant_of(kernel, written)) &&
                            (op.code != Opcode::WithDerivative || i != 0);
    const bool starts_dot = op.code == Opcode::Mma && i == kAccumulatorOperand &&
                            constant_of(kernel, written) == identity_of(Opcode::Add, kernel.type(written).element);
    const bool is_implied = assigns || starts_dot || op.code == Opcode::Broadcast ||
                            (is_elementwise(op.code) && keeps_dims) ||
                            (writes_global(op.code) && i < kFirstIndexOperand);
    if (!is_implied) op.operands[i] = written;
  }
}

}  // namespace

void drop_implied(Kernel& kernel) {
  MaskDropper(kernel).run();
  isolate_constraints(kernel, kernel.body);
  walk(kernel, kernel.body, [&](OpId id) { drop_broadcasts(kernel, kernel[id]); });
  remove_dead_code(kernel);
}

}  // namespace tkw::source
