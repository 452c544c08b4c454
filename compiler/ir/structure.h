#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "compiler/ir/kernel.h"

namespace tkw::ir {

constexpr bool is_loop(Opcode code) { return code == Opcode::For || code == Opcode::While || code == Opcode::Loop; }

/// Whether `op` is a `Loop` that comes from a `for`. Those that inference adds, as over workgroups, name no dimension.
inline bool is_step_loop(const Op& op) { return op.code == Opcode::Loop && !op.attributes.dims.empty(); }

/// A snapshot of how a kernel's operations nest and who uses each value. Later operations are nowhere and use nothing.
class Structure {
 public:
  explicit Structure(const Kernel& kernel);

  /// In program order.
  const std::vector<OpId>& ops() const { return order_; }
  /// Those that write global memory, in program order.
  const std::vector<OpId>& global_writes() const { return global_writes_; }
  /// Each `CopyIn`, in program order.
  const std::vector<OpId>& copies_in() const { return copies_in_; }
  /// In program order, once for each use.
  std::span<const OpId> users(ValueId value) const;

  /// The operation whose region holds `op`, if any.
  OpId parent(OpId op) const { return place(op).parent; }
  BlockId block(OpId op) const { return place(op).block; }
  /// The place of `op` in `ops()`, and that of the last operation within it.
  int position(OpId op) const { return place(op).position; }
  int last_position(OpId op) const { return place(op).last; }

  bool contains(OpId outer, OpId inner) const;
  /// The arguments of `op`'s regions are inside it, and its results are not.
  bool defined_inside(ValueId value, OpId op) const;
  /// The operation of `block` that is or contains `op`, if any.
  OpId ancestor_in(BlockId block, OpId op) const;
  /// The innermost loop around `op`, if any.
  OpId loop_of(OpId op) const;
  int loop_depth(OpId op) const;

 private:
  struct Place {
    OpId parent;
    BlockId block;
    int position = -1;
    int last = -1;
  };

  Place place(OpId op) const { return op && op.index < std::ssize(places_) ? places_[op.index] : Place{}; }
  void visit(BlockId block, OpId parent);

  const Kernel& kernel_;
  std::vector<OpId> order_;
  std::vector<OpId> global_writes_;
  std::vector<OpId> copies_in_;
  std::vector<Place> places_;
  std::vector<std::vector<OpId>> users_;
};

/// One operand of one operation.
struct Use {
  OpId op;
  int operand = 0;
};

/// A value that a control operation hands along: its result, the region arguments that stand for it, and the operands
/// that feed it, the initial one first.
struct Carried {
  ValueId result;
  std::vector<ValueId> arguments;
  std::vector<Use> sources;
};

/// One for each result of `op`; none unless it has regions.
std::vector<Carried> carried_by(const Kernel& kernel, OpId op);

inline ValueId value_of(const Kernel& kernel, Use use) { return kernel[use.op].operands[use.operand]; }
inline ValueId counter_of(const Kernel& kernel, const Op& loop) { return kernel[loop.regions[0]].arguments[0]; }
inline bool is_counter(const Kernel& kernel, ValueId value) {
  return kernel.def(value).code == Opcode::Loop && counter_of(kernel, kernel.def(value)) == value;
}

/// Calls `visit(OpId)` on `op` and on each operation within it.
template <typename Visit>
void walk(const Kernel& kernel, OpId op, const Visit& visit) {
  visit(op);
  for (const BlockId region : kernel[op].regions) walk(kernel, region, visit);
}

/// Whether `op`, or an operation within it, satisfies `wanted(const Op&)`.
template <typename Predicate>
bool holds_any(const Kernel& kernel, OpId op, const Predicate& wanted) {
  bool found = false;
  walk(kernel, op, [&](OpId id) { found = found || wanted(kernel[id]); });
  return found;
}

/// The same for the whole kernel.
template <typename Predicate>
bool any_op(const Kernel& kernel, const Predicate& wanted) {
  return std::ranges::any_of(kernel[kernel.body].ops, [&](OpId id) { return holds_any(kernel, id, wanted); });
}

/// A predicate for those two.
constexpr auto is(Opcode code) {
  return [code](const Op& op) { return op.code == code; };
}

/// The values from before `op` that it, or anything within it, uses.
std::vector<ValueId> inputs_of(const Kernel& kernel, const Structure& structure, OpId op);

/// Whether a loop lies within `op`.
inline bool encloses_loop(const Kernel& kernel, OpId op) {
  return holds_any(kernel, op, [&](const Op& inner) { return &inner != &kernel[op] && is_loop(inner.code); });
}

}  // namespace tkw::ir
