#pragma once

#include <algorithm>
#include <vector>

#include "compiler/ir/kernel.h"
#include "runtime/module/program.h"

/// Finds what the host computes from an extent or a scalar.
namespace tkw::parallel {

inline bool mentions(const Formula& formula, const Formula& leaf) {
  return formula == leaf ||
         std::ranges::any_of(formula.operands, [&](const Formula& operand) { return mentions(operand, leaf); });
}

inline bool mentions(const std::vector<Formula>& formulas, const Formula& leaf) {
  return std::ranges::any_of(formulas, [&](const Formula& formula) { return mentions(formula, leaf); });
}

/// Those that define its dimensions and say how they are cut.
std::vector<Formula> definitions_in(const ir::Kernel& kernel);
std::vector<Formula> definitions_in(const Signature& signature);

std::vector<Formula> assumptions_of(const ir::Kernel& kernel);

/// Those of its starts and steps, but not of its extents.
std::vector<Formula> offsets_of(const program::Reindex& step);

}  // namespace tkw::parallel
