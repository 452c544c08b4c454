#pragma once

#include <functional>
#include <map>
#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/ir/structure.h"

namespace tkw::ir {

/// Rebuilds a kernel in place, one operation at a time and in program order.
///
/// The rule meets each operation with its operands brought up to date, and with the builder at its place. Whatever it
/// neither keeps nor builds is gone.
class Rewriter : public Builder {
 public:
  using Rule = std::function<void(OpId)>;

  explicit Rewriter(Kernel& kernel) : Builder(kernel, kernel.body) {}

  void run(Rule rule);

  /// Rewrites the regions of `op` and appends it.
  void keep(OpId op);
  void rewrite_region(BlockId region);
  /// Rewrites the operations of `region` into the current block, and returns what it yields.
  std::vector<ValueId> splice(BlockId region);

  /// Later uses of `from` become uses of `to`, which takes its name unless it has one.
  void replace(ValueId from, ValueId to);
  void replace_results(OpId op, std::span<const ValueId> values);
  ValueId current(ValueId value) const;

 private:
  void update(OpId op);

  Rule rule_;
  std::map<ValueId, ValueId> replacements_;
};

/// Copies operations, with new results. Operands follow `map`, and stay as they are where it has no entry.
class Cloner {
 public:
  explicit Cloner(Builder& builder) : builder_(builder) {}

  OpId clone(OpId op);
  /// Copies the operations of `region` into the builder's block, and returns what the copy yields.
  std::vector<ValueId> clone_body(BlockId region);
  /// Copies what computes `value`, as far back as `follow` allows, and returns the copy.
  ValueId clone_slice(ValueId value, const std::function<bool(ValueId)>& follow);

  ValueId operator()(ValueId value) const;

  std::map<ValueId, ValueId> map;

 private:
  Builder& builder_;
};

/// Puts what `build` appends right after the definition of `value`. `structure` must know that definition.
void insert_after(Builder& builder, const Structure& structure, ValueId value, const std::function<void()>& build);

/// The same, right before `op`.
void insert_before(Builder& builder, const Structure& structure, OpId op, const std::function<void()>& build);

/// A new value defined by `def`, with the type, name, home and layout of `model`.
ValueId value_like(Kernel& kernel, ValueId model, OpId def);
/// Gives `to` the name, home and layout of `model`.
void copy_placement(Kernel& kernel, ValueId to, ValueId model);

}  // namespace tkw::ir
