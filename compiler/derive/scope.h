#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "compiler/derive/graph.h"
#include "compiler/ir/builder.h"

namespace tkw::derive {

/// A block of the kernel that is being built: its body, or that of a loop.
struct Scope {
  Scope* parent = nullptr;
  DimSet open;  ///< What this loop and those around it step through.
  ir::BlockId block;
  OpId loop;
  bool has_direction = false;  ///< Something in its loop depends on the order of the steps.
  std::vector<ValueId> yields;
  std::map<ValueId, ValueId> values;  ///< What stands here for values of the graph.

  /// Here or further out.
  ValueId find(ValueId value) const;
  /// The outermost scope, from this one out, in which all of `dims` are open.
  Scope& home_of(DimSet dims);
};

/// A value that loops carry.
struct State {
  ValueId before;   ///< At the start of a step.
  ValueId result;   ///< After the last step.
  size_t slot = 0;  ///< Among the `yields` of the innermost loop.
};

/// Makes the loops from `inner` out to just within `outer` carry a value, which `outer` can see the start of.
State carry(Kernel& kernel, Scope& inner, const Scope& outer, ValueId initial);

/// Loops within one another. They join the outer block only when they end, so what is added to it meanwhile precedes
/// them.
class Nest {
 public:
  /// One loop for each of `levels`, the outermost first.
  Nest(Kernel& kernel, Scope& outer, std::span<const std::vector<DimId>> levels, SourceLoc loc);

  Scope& inner() { return loops_.empty() ? outer_ : loops_.back(); }
  size_t depth() const { return loops_.size(); }
  void end();

 private:
  Kernel& kernel_;
  Scope& outer_;
  std::deque<Scope> loops_;
};

/// One that appends to `scope`.
ir::Builder builder_in(Kernel& kernel, const Scope& scope, SourceLoc loc);

}  // namespace tkw::derive
