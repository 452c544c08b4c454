#include "compiler/derive/grouping.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/derive/freedom.h"
#include "compiler/ir/rewriter.h"

namespace tkw::derive {
namespace {

/// Nothing unless it is a product or a quotient of extents and constants.
std::optional<Formula> formula_of(const Kernel& graph, ValueId value, int depth = 4) {
  const Op& op = graph.def(value);
  if (graph.type(value) != ir::Type{Element::I64}) return std::nullopt;
  if (op.code == Opcode::Constant) return Formula::integer(std::get<int64_t>(op.attributes.number));
  if (op.code == Opcode::Extent)
    return Formula::leaf(Formula::Kind::Extent, graph.original(op.attributes.dims[0]).index);
  if (depth == 0 || (op.code != Opcode::Div && op.code != Opcode::Mul)) return std::nullopt;
  const std::optional<Formula> left = formula_of(graph, op.operands[0], depth - 1);
  const std::optional<Formula> right = formula_of(graph, op.operands[1], depth - 1);
  if (!left || !right) return std::nullopt;
  return Formula::apply(op.code == Opcode::Div ? Formula::Kind::Div : Formula::Kind::Mul, {*left, *right});
}

/// The runs that `op` numbers, if it is a multiple of a position, divided.
std::optional<Staging::Runs> runs_of(const Kernel& graph, const Op& op) {
  const std::optional<Formula> divisor = op.code == Opcode::Div ? formula_of(graph, op.operands[1]) : std::nullopt;
  if (!divisor) return std::nullopt;
  const Op& dividend = graph.def(op.operands[0]);
  if (dividend.code == Opcode::Position)
    return Staging::Runs{dividend.attributes.dims[0], Formula::integer(1), *divisor};
  for (int side = 0; side < 2 && dividend.code == Opcode::Mul; ++side) {
    const Op& position = graph.def(dividend.operands[side]);
    const std::optional<Formula> factor = formula_of(graph, dividend.operands[1 - side]);
    if (position.code == Opcode::Position && factor)
      return Staging::Runs{position.attributes.dims[0], *factor, *divisor};
  }
  return std::nullopt;
}

/// The graph with `runs` and `within` in place of `dim`, whose runs `quotient` numbers.
Kernel regrouped(Kernel graph, OpId quotient, DimId dim, DimId runs, DimId within) {
  const DimSet both = {runs, within};
  for (ir::Param& param : graph.params) {
    param.declared.subscripted = param.declared.subscripted || std::ranges::count(param.declared.dims, dim.index) > 0;
    param.declared.overwritten = false;
  }
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    if (id == quotient) return b.replace(graph[id].result(), b.leaf(Opcode::Position, runs));
    if (graph[id].code == Opcode::Position && graph[id].attributes.dims[0] == dim) {
      const ValueId first = b.apply(Opcode::Mul, {b.leaf(Opcode::Position, runs), b.leaf(Opcode::Extent, within)});
      return b.replace(graph[id].result(), b.apply(Opcode::Add, {first, b.leaf(Opcode::Position, within)}));
    }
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

}  // namespace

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
    const auto add_dim = [&](const char* suffix) {
      return kernel.dims.add({.name = fresh_name(kernel, graph[dim].name + suffix), .loc = graph[dim].loc});
    };
    const DimId runs = add_dim("_RUN");
    const DimId within = add_dim("_IN_RUN");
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
