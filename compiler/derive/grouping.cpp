#include "compiler/derive/grouping.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <utility>

#include "compiler/derive/folds.h"
#include "compiler/derive/formulas.h"
#include "compiler/derive/freedom.h"
#include "compiler/ir/names.h"
#include "compiler/ir/rewriter.h"
#include "compiler/support/limits.h"

namespace tkw::derive {
namespace {

/// Nothing unless it is a product or a quotient of extents and constants.
std::optional<Formula> size_of(const Kernel& graph, ValueId value) {
  return formula_of(graph, value, {Opcode::Mul, Opcode::Div});
}

/// The runs that `op` numbers, if it is a multiple of a position, divided.
std::optional<Staging::Runs> runs_of(const Kernel& graph, const Op& op) {
  const std::optional<Formula> divisor = op.code == Opcode::Div ? size_of(graph, op.operands[1]) : std::nullopt;
  if (!divisor) return std::nullopt;
  const Op& dividend = graph.def(op.operands[0]);
  if (dividend.code == Opcode::Position)
    return Staging::Runs{dividend.attributes.dims[0], Formula::integer(1), *divisor};
  for (int side = 0; side < 2 && dividend.code == Opcode::Mul; ++side) {
    const Op& position = graph.def(dividend.operands[side]);
    const std::optional<Formula> factor = size_of(graph, dividend.operands[1 - side]);
    if (position.code == Opcode::Position && factor)
      return Staging::Runs{position.attributes.dims[0], *factor, *divisor};
  }
  return std::nullopt;
}

ValueId position_in(ir::Builder& b, DimId runs, DimId within) {
  const ValueId first = b.apply(Opcode::Mul, {b.leaf(Opcode::Position, runs), b.leaf(Opcode::Extent, within)});
  return b.apply(Opcode::Add, {first, b.leaf(Opcode::Position, within)});
}

/// The graph with `runs` and `within` in place of `dim`, whose runs `quotient` may number.
Kernel regrouped(Kernel graph, OpId quotient, DimId dim, DimId runs, DimId within) {
  const DimSet both = {runs, within};
  for (ir::Param& param : graph.params) {
    param.declared.subscripted = param.declared.subscripted || std::ranges::count(param.declared.dims, dim.index) > 0;
    param.declared.overwritten = false;
  }
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    if (id == quotient) return b.replace(graph[id].result(), b.leaf(Opcode::Position, runs));
    if (graph[id].code == Opcode::Position && graph[id].attributes.dims[0] == dim)
      return b.replace(graph[id].result(), position_in(b, runs, within));
    Op& op = graph[id];
    if (ir::is_access(op.code) && std::erase(op.attributes.dims, dim) > 0)
      op.attributes.dims.insert(op.attributes.dims.end(), {runs, within});
    DimSet gained = op.code == Opcode::Broadcast ? both : DimSet();
    for (const ValueId operand : op.operands) gained |= graph.type(operand).dims & both;
    for (const ValueId result : op.results) {
      DimSet& dims = graph[result].type.dims;
      if (dims.contains(dim)) dims = (dims - DimSet{dim}) | gained;
    }
    b.keep(id);
  });
  return graph;
}

DimId add_part_of(Kernel& kernel, DimId dim, const char* suffix) {
  return ir::add_fresh_dim(kernel, {.name = kernel[dim].name + suffix, .loc = kernel[dim].loc});
}

/// The reductions that remove `dim`. There are none if anything else crosses it, or if one of them cannot be stored.
std::vector<OpId> reductions_over(const Kernel& graph, DimId dim) {
  std::vector<OpId> folds;
  for (const OpId id : graph[graph.body].ops) {
    const Op& op = graph[id];
    if (op.code == Opcode::Mma) return {};
    if (!crossed_dims(graph, op).contains(dim)) continue;
    if (op.code != Opcode::Reduce || op.attributes.combiner == Opcode::Mul) return {};
    const ir::Type type = graph.type(op.operands[0]);
    if (!type.dims.contains(dim) || type.dims.size() > limits::kRank || bits_of(type.element) < 32) return {};
    folds.push_back(id);
  }
  return folds;
}

class Sharer {
 public:
  Sharer(const Kernel& graph, const Freedom& freedom, DimId dim, std::vector<OpId> folds)
      : both_(graph), dim_(dim), rows_(freedom.leading), folds_(std::move(folds)) {
    for (const OpId fold : folds_) {
      const ir::Type type = graph.type(graph[fold].operands[0]);
      Parameter& temp = temps_.emplace_back(Parameter{.name = fresh_name(both_, "shares"), .element = type.element});
      for (const DimId each : freedom.order | std::views::reverse) {
        if (type.dims.contains(each)) temp.dims.push_back((each == dim ? runs_ : each).index);
      }
      params_[fold] = both_.params.add({temp, graph[fold].loc});
    }
  }

  Staging run(std::span<const OpId> keeping, std::span<const OpId> reducing) const {
    const DimSet beside = folded_dims(both_, both_[folds_[0]]) - DimSet{dim_} - rows_;
    return {.kernels = {half_of(write_shares(keeping), "shares"), half_of(merge_shares(reducing), "merge")},
            .temps = temps_,
            .shares = Staging::Shares{dim_, beside}};
  }

 private:
  ValueId identity_for(ir::Builder& b, OpId fold) const {
    const Element element = both_.type(both_[fold].result()).element;
    return b.constant(element, ir::identity_of(both_[fold].attributes.combiner, element));
  }

  Kernel write_shares(std::span<const OpId> keeping) const {
    Kernel kernel = regrouped(with_effects(both_, keeping), {}, dim_, runs_, within_);
    ir::Builder b(kernel, kernel.body);
    std::vector<OpId>& ops = kernel[kernel.body].ops;
    const OpId end = ops.back();
    ops.pop_back();
    // The last run may pass the extent.
    const ValueId exists = b.apply(Opcode::Lt, {position_in(b, runs_, within_), b.leaf(Opcode::Extent, dim_)});
    for (const OpId fold : folds_) {
      b.loc = both_[fold].loc;
      const ValueId terms = b.apply(Opcode::Select, {exists, kernel[fold].operands[0], identity_for(b, fold)});
      const ValueId share = b.reduce(both_[fold].attributes.combiner, terms, {within_});
      kernel.params[params_.at(fold)].declared.access = Access::Out;
      b.add(Opcode::Store, temp_operands(b, params_.at(fold), share), {}, {.param = params_.at(fold)});
    }
    b.append(end);
    return kernel;
  }

  Kernel merge_shares(std::span<const OpId> reducing) const {
    Kernel kernel = with_effects(both_, reducing);
    ir::Rewriter b(kernel);
    b.run([&](OpId id) {
      if (!params_.contains(id)) return b.keep(id);
      const Op& fold = both_[id];
      ir::Type type = both_.type(fold.operands[0]);
      type.dims = (type.dims - DimSet{dim_}) | DimSet{runs_};
      const ir::ParamId temp = params_.at(id);
      const ValueId shares = b.value(Opcode::Load, temp_operands(b, temp, identity_for(b, id)), type, {.param = temp});
      b.replace(fold.result(), b.reduce(fold.attributes.combiner, shares, type.dims - both_.type(fold.result()).dims));
    });
    return kernel;
  }

  Kernel both_;  ///< The graph, with the two dimensions and the temps.
  DimId dim_;
  DimSet rows_;
  DimId runs_ = add_part_of(both_, dim_, "_RUN");
  DimId within_ = add_part_of(both_, dim_, "_IN_RUN");
  std::vector<OpId> folds_;
  std::vector<Parameter> temps_;
  std::map<OpId, ir::ParamId> params_;
};

}  // namespace

std::optional<Staging> by_shares(const Kernel& graph, std::span<const OpId> effects) {
  if (graph.dims.size() + 2 > ir::kMaxDeclaredDims || effects.size() < 2 || !commute(graph, effects))
    return std::nullopt;
  const Freedom freedom = freedom_of(graph);
  // Only a store at its own positions drops those past the extent.
  const auto scatters = [&](OpId id) { return graph[graph[id].attributes.param].subscripted; };
  const auto is_twin = [](const ir::Dim& dim) { return static_cast<bool>(dim.twin_of); };
  if (std::ranges::any_of(effects, scatters) || std::ranges::any_of(graph.dims, is_twin)) return std::nullopt;
  for (const DimId dim : freedom.order) {
    if (!freedom.written.contains(dim) || (freedom.leading | freedom.revisited).contains(dim) ||
        freedom.held.contains(dim))
      continue;
    std::vector<OpId> folds = reductions_over(graph, dim);
    if (folds.empty() || graph.params.size() + std::ssize(folds) > limits::kParameters) continue;
    std::array<std::vector<OpId>, 2> groups;
    for (const OpId id : effects) groups[span_of(graph, graph[id]).contains(dim) ? 0 : 1].push_back(id);
    Staging staging = Sharer(graph, freedom, dim, std::move(folds)).run(groups[0], groups[1]);
    staging.apart = aliases_of(graph);
    return staging;
  }
  return std::nullopt;
}

std::optional<Staging> by_runs(const Kernel& graph) {
  const auto divides_position = [&](OpId id) { return runs_of(graph, graph[id]).has_value(); };
  if (graph.dims.size() + 2 > ir::kMaxDeclaredDims || std::ranges::none_of(graph[graph.body].ops, divides_position))
    return std::nullopt;
  const Freedom freedom = freedom_of(graph);
  for (const OpId id : graph[graph.body].ops) {
    const std::optional<Staging::Runs> found = runs_of(graph, graph[id]);
    if (!found) continue;
    const DimId dim = found->dim;
    if (!freedom.independent.contains(dim) || freedom.held.contains(dim)) continue;
    Kernel kernel = graph;
    const DimId runs = add_part_of(kernel, dim, "_RUN");
    const DimId within = add_part_of(kernel, dim, "_IN_RUN");
    Half half = half_of(regrouped(std::move(kernel), id, dim, runs, within), "runs");
    const auto has_side = [&](const MatrixProduct& product) {
      return (product.rows | product.columns).contains(within);
    };
    if (std::ranges::none_of(freedom_of(half.kernel).products, has_side)) continue;

    // A tensor that is subscripted is taken to share no memory.
    return Staging{
        .gain = Staging::Gain::FullerTiles, .kernels = {std::move(half)}, .runs = found, .apart = aliases_of(graph)};
  }
  return std::nullopt;
}

}  // namespace tkw::derive
