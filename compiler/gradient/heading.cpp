#include "compiler/gradient/heading.h"

#include <algorithm>
#include <utility>

#include "compiler/gradient/calls.h"
#include "compiler/support/internal_error.h"

namespace tkw::gradient {
namespace {

using Kind = Formula::Kind;

/// Takes what it needs to know some extents.
class Knowledge {
 public:
  Knowledge(const Kernel& graph, std::set<ParamId>& params, const std::vector<ParamId>& spares)
      : graph_(graph), params_(params), spares_(spares) {
    for (const ParamId param : params) known_ |= dims_of(graph[param]);
  }

  void give(DimSet dims) { known_ |= dims; }

  void need(DimId dim) {
    if (known_.contains(dim)) return;
    if (const std::optional<Formula>& extent = graph_[dim].extent) {
      need(*extent);
      return known_.insert(dim);
    }
    const auto spare = std::ranges::find_if(spares_, [&](ParamId each) { return dims_of(graph_[each]).contains(dim); });
    ensure(spare != spares_.end(), "a dimension has a formula or a tensor");
    params_.insert(*spare);
    known_ |= dims_of(graph_[*spare]);
  }

  bool knows(DimId dim) const { return known_.contains(dim); }

  bool knows(const Formula& formula) const {
    if (formula.kind == Kind::Extent) return knows(DimId(formula.index));
    if (formula.kind == Kind::Scalar) return params_.contains(ParamId(formula.index));
    return std::ranges::all_of(formula.operands, [&](const Formula& operand) { return knows(operand); });
  }

 private:
  void need(const Formula& formula) {
    if (formula.kind == Kind::Extent) need(DimId(formula.index));
    if (formula.kind == Kind::Scalar) params_.insert(ParamId(formula.index));
    for (const Formula& operand : formula.operands) need(operand);
  }

  const Kernel& graph_;
  std::set<ParamId>& params_;
  const std::vector<ParamId>& spares_;
  DimSet known_;
};

}  // namespace

bool mentions_extent(const Kernel& kernel, const Formula& formula, DimId dim) {
  return (formula.kind == Kind::Extent && kernel.original(DimId(formula.index)) == dim) ||
         std::ranges::any_of(formula.operands, [&](const Formula& each) { return mentions_extent(kernel, each, dim); });
}

Formula Heading::translate(const Formula& formula) const {
  return substitute(formula, [&](const Formula& leaf) {
    return leaf.kind == Kind::Scalar ? Formula::leaf(Kind::Scalar, params.at(ParamId(leaf.index)).index) : leaf;
  });
}

Heading heading_of(const Kernel& graph, std::set<ParamId> read, const std::set<ParamId>& written, DimSet dims,
                   const std::vector<ParamId>& spares, bool sizes_results) {
  Knowledge knowledge(graph, read, spares);
  for (const ParamId param : written)
    sizes_results ? void(dims |= dims_of(graph[param])) : knowledge.give(dims_of(graph[param]));
  for (const DimId dim : dims) knowledge.need(dim);

  Heading heading{{.loc = graph.loc, .dims = graph.dims}};
  for (const ParamId id : graph.params.ids()) {
    if (!read.contains(id) && !written.contains(id)) continue;
    ir::Param param = graph.params[id];
    if (!written.contains(id)) param.declared.access = Access::In;

    heading.params[id] = heading.kernel.params.add(std::move(param));
  }
  for (const DimId id : graph.dims.ids()) {
    std::optional<Formula>& extent = heading.kernel[id].extent;
    extent = extent && knowledge.knows(id) && knowledge.knows(*extent) ? std::optional(heading.translate(*extent))
                                                                       : std::nullopt;
  }
  for (const auto& [formula, loc] : graph.assumptions) {
    if (knowledge.knows(formula)) heading.kernel.assumptions.push_back({heading.translate(formula), loc});
  }
  return heading;
}

Caller::Caller(const Kernel& graph, const Heading& entry, program::Definition& program)
    : graph_(graph), program_(program) {
  for (const auto& [param, own] : entry.params) operands_[param] = operand_for(program.signature, own.index);
}

program::Operand Caller::operand(ParamId param, program::Block& block, bool starts_at_zero) {
  if (!operands_.contains(param)) {
    const Parameter& tensor = graph_[param];
    const program::View temp =
        declare(program_, block, tensor.name, tensor.element, extents_of(program_.signature, tensor.dims));
    if (starts_at_zero) block.push_back(zeroing(temp));
    operands_[param] = temp;
  }
  return operands_.at(param);
}

void Caller::call(Heading callee, program::Block& block, source::Unit& unit) {
  program::Call call;
  for (const auto& each : callee.params) call.operands.push_back(operand(each.first, block));
  call.callee = add_to(unit, std::move(callee.kernel)).index;
  block.push_back({std::move(call)});
}

}  // namespace tkw::gradient
