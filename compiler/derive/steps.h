#pragma once

#include <span>
#include <vector>

#include "compiler/derive/graph.h"
#include "compiler/ir/builder.h"

/// What one step of a loop does for each kind of fold, in the kernel that is being built.
namespace tkw::derive {

/// The value before a step and after it.
struct Change {
  ValueId before;
  ValueId after;
};

/// `x`, or `otherwise` where any of `present` is false.
ValueId where_present(ir::Builder& b, std::span<const ValueId> present, ValueId x, Number otherwise);

/// Combines the terms into `state`, over the dimensions that it lacks.
ValueId reduction_step(ir::Builder& b, Opcode combiner, ValueId state, ValueId terms, std::span<const ValueId> present);

/// `operands` are those of an `Mma`, with the state as its accumulator.
ValueId product_step(ir::Builder& b, std::vector<ValueId> operands, std::span<const ValueId> present);

/// The best value so far, and its position or -1.
struct Ranking {
  ValueId best;
  ValueId position;
};

/// For an `ArgReduce` with these attributes. NaN wins, and the earlier step wins a tie.
Ranking ranking_step(ir::Builder& b, const ir::Attributes& attributes, Ranking state, ValueId x);

/// Two of the values that a loop carries, which start empty and take just such a step.
struct RankingFold {
  size_t best = 0;
  size_t position = 0;
  Opcode combiner = Opcode::Max;
  ValueId x;
};

std::vector<RankingFold> ranking_folds(const Kernel& kernel, OpId loop);

/// `power(difference * factor)`. There may be no factor.
ValueId power_of(ir::Builder& b, Opcode power, ValueId difference, ValueId factor);

/// A sum of multiples of `power(x - old base)`, as one of multiples of `power(x - base)`. If it `is_masked` then an
/// infinite maximum need not be among its terms.
ValueId rescaled(ir::Builder& b, ValueId sum, Opcode power, ValueId factor, Change top, ValueId base, bool is_masked);

/// A sum of `count` terms `x - old base`, as one of terms `x - base`. Nothing cancels, since none is positive.
ValueId shifted(ir::Builder& b, ValueId sum, ValueId count, Change top, ValueId base);

}  // namespace tkw::derive
