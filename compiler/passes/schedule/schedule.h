#pragma once

#include <map>
#include <vector>

#include "compiler/ir/rewriter.h"
#include "compiler/passes/context.h"

namespace tkw::passes {

/// How the steps of a loop overlap. While stage 0 works on step `i`, stage `s` works on step `i - s`. So a negative
/// stage runs ahead, and stage 1 a step late. There is no later stage.
struct Schedule {
  /// What becomes of the late stage during the first step, when it has none to work on.
  enum class Start : uint8_t {
    Peeled,  ///< The first step is written out before the loop, without it.
    Idle,    ///< It runs on zeros, and writes no tensor. That suits stores and products, but not loads.
  };

  /// What the late stage runs beside, which settles its place in the step.
  enum class Hides : uint8_t {
    Work,        ///< What threads do with the early stage's products.
    FirstReads,  ///< The arrival of the step's first fragments.
    Exchange,    ///< The store of the step's exchange.
  };

  std::map<OpId, int> stages;  ///< Those that are not 0.
  std::vector<OpId> order;     ///< All operations but the `Yield`.
  Start start = Start::Peeled;
  Hides hides = Hides::Work;

  int stage_of(OpId op) const { return stages.contains(op) ? stages.at(op) : 0; }
};

/// The values that one stage of `loop` leaves for another, and that the loop would have to carry.
std::vector<ValueId> handed_over(const Kernel& kernel, const Structure& structure, OpId loop, const Schedule& schedule);

/// Builds the loop that runs so, with what must come before and after it, and gives the results. It decides nothing.
///
/// A stage that runs ahead works out its own operands, and does nothing for a step past the end.
std::vector<ValueId> expand(Builder& builder, const Structure& structure, OpId loop, const Schedule& schedule);

}  // namespace tkw::passes
