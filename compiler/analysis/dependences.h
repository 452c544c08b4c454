#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "compiler/analysis/tiles.h"
#include "compiler/ir/structure.h"

namespace tkw::analysis {

/// One operation of a block has to run before another.
struct Dependence {
  enum class Kind : uint8_t {
    Value,   ///< The second uses a result of the first.
    Slot,    ///< The protocol of a channel orders them.
    Shared,  ///< They access the same buffer, and one writes it.
    Global,  ///< Likewise for a tensor, or for what shows outside the kernel.
  };

  OpId from;
  OpId to;
  Kind kind = Kind::Value;
  int steps = 0;  ///< In a loop, `to` belongs to a step this much later than that of `from`.
};

/// What limits the order of a block's operations. A pass that moves accesses or a channel's protocol asks this.
///
/// An operation with regions stands for all that it holds. Dependences that others imply may be left out, which keeps
/// the graph small.
class DependenceGraph {
 public:
  using Filter = std::function<bool(const Dependence&)>;
  static bool within_step(const Dependence& dependence) { return dependence.steps == 0; }
  static bool on_values(const Dependence& dependence) { return dependence.kind == Dependence::Kind::Value; }

  DependenceGraph(const Kernel& kernel, const Structure& structure, BlockId block);

  /// In program order, with the `Yield`.
  const std::vector<OpId>& ops() const { return ops_; }
  std::span<const Dependence> into(OpId op) const { return nodes_.at(op).into; }
  std::span<const Dependence> out_of(OpId op) const { return nodes_.at(op).out_of; }

  /// These operations, and all that must follow them by a chain of dependences that `follow` accepts.
  std::set<OpId> with_dependents(std::span<const OpId> ops, const Filter& follow = within_step) const;
  /// Likewise for all that must precede them.
  std::set<OpId> with_prerequisites(std::span<const OpId> ops, const Filter& follow = within_step) const;

 private:
  struct Node {
    std::vector<Dependence> into;
    std::vector<Dependence> out_of;
  };

  void add(const Dependence& dependence);
  void add_values(OpId loop);
  void add_slots(OpId loop);
  void add_conflicts(OpId loop);
  std::set<OpId> reach(std::span<const OpId> ops, const Filter& follow, std::vector<Dependence> Node::* edges) const;

  const Kernel& kernel_;
  const Structure& structure_;
  std::vector<OpId> ops_;
  std::map<OpId, Node> nodes_;
};

/// Moves the operations that are `wanted` before the others, and keeps the order within each set. Gives their number.
size_t move_first(std::span<OpId> ops, const std::function<bool(OpId)>& wanted);

}  // namespace tkw::analysis
