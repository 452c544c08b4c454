#pragma once

#include <vector>

#include "compiler/infer/context.h"

namespace tkw::infer {

/// What a producer can ask the L2 cache for while the stream's previous kernel ends: its first loop's first tiles.
/// Workgroups that share a tile each ask for another step of it.
class Warming {
 public:
  /// The kernel's body is still that of one workgroup.
  Warming(Kernel& kernel, Context& context);

  bool empty() const { return steps_ == 0; }
  void append(Builder& builder) const;

 private:
  struct Copy {
    OpId op;
    DimSet sharers;  ///< Along these, workgroups make the same copy.
  };

  const Knowledge& known_;
  OpId loop_;
  std::vector<Copy> copies_;
  int64_t steps_ = 0;  ///< For each workgroup.
};

}  // namespace tkw::infer
