#pragma once

#include <map>
#include <set>
#include <vector>

#include "compiler/gradient/algebra.h"
#include "compiler/source/unit.h"

namespace tkw::gradient {

/// A kernel with no body yet, that has some of the parameters of a graph, in their order, and all of its dimensions.
struct Heading {
  Kernel kernel;
  std::map<ParamId, ParamId> params;  ///< By those of the graph.

  /// A formula of the graph, all of whose leaves it has.
  Formula translate(const Formula& formula) const;
};

/// It has the parameters `read` and `written`, and knows the extents of their dimensions and of `dims`. For those it
/// may take further parameters: scalars, or the first of `spares` that has a dimension. If it `sizes_results` then it
/// knows them all without the tensors that it writes.
Heading heading_of(const Kernel& graph, std::set<ParamId> read, const std::set<ParamId>& written, DimSet dims,
                   const std::vector<ParamId>& spares, bool sizes_results);

/// Calls kernels that have been made from one graph, in a program that has been too.
class Caller {
 public:
  Caller(const Kernel& graph, const Heading& entry, program::Definition& program);

  /// A tensor that is new to the program is a temp, which this declares in `block`.
  program::Operand operand(ParamId param, program::Block& block, bool starts_at_zero = false);
  void call(Heading callee, program::Block& block, source::Unit& unit);

 private:
  const Kernel& graph_;
  program::Definition& program_;
  std::map<ParamId, program::Operand> operands_;
};

/// That of `dim` or of a twin.
bool mentions_extent(const Kernel& kernel, const Formula& formula, DimId dim);

}  // namespace tkw::gradient
