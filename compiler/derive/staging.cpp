#include "compiler/derive/staging.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <string>

#include "compiler/derive/grouping.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/support/limits.h"

namespace tkw::derive {
namespace {

/// Each is a copy of the graph, and costs a search to judge.
constexpr size_t kMostStagings = 4;

Kernel with_effects(Kernel graph, std::span<const OpId> kept) {
  std::erase_if(graph[graph.body].ops,
                [&](OpId id) { return ir::has_effect(graph[id]) && std::ranges::count(kept, id) == 0; });
  for (ir::Param& param : graph.params) param.declared.overwritten = false;
  return graph;
}

/// Workgroups can share only the dimensions that every effect has. So this parts the first effects from the next one
/// that has others.
std::optional<Staging> by_effects(const Kernel& graph, std::span<const OpId> effects) {
  const auto differs = [&](OpId id) { return span_of(graph, graph[id]) != span_of(graph, graph[effects[0]]); };
  const auto count = static_cast<size_t>(std::ranges::find_if(effects, differs) - effects.begin());
  if (count == effects.size()) return std::nullopt;
  Kernel second = with_effects(graph, effects.subspan(count));
  ir::remove_dead_code(second);
  const std::set<OpId> is_needed(second[second.body].ops.begin(), second[second.body].ops.end());

  std::set<ir::ParamId> read;  // By the second kernel, so far.
  std::set<std::pair<int, int>> apart;
  for (const OpId id : graph[graph.body].ops) {
    const Op& op = graph[id];
    if (id == effects[count]) break;
    if (op.code == Opcode::Load && is_needed.contains(id)) read.insert(op.attributes.param);
    if (!ir::writes_global(op.code)) continue;
    if (read.contains(op.attributes.param)) return std::nullopt;
    for (const ir::ParamId tensor : read) {
      if (ir::may_alias(graph, tensor, op.attributes.param)) apart.emplace(tensor.index, op.attributes.param.index);
    }
  }
  return Staging{
      .kernels = {half_of(with_effects(graph, effects.first(count)), "head"), half_of(std::move(second), "tail")},
      .apart = {apart.begin(), apart.end()}};
}

/// Stores an operand of `product` in a temp, whose rows run along the terms.
Staging by_operand(const Kernel& graph, std::span<const OpId> effects, const Op& product, ValueId operand,
                   size_t number) {
  const ir::Type type = graph.type(operand);
  const DimSet kept = type.dims & graph.type(product.result()).dims;
  Parameter temp{.name = fresh_name(graph, graph[operand].name.empty() ? "operand" : graph[operand].name),
                 .element = type.element};
  for (const DimSet dims : {kept, type.dims - kept}) {
    for (const DimId dim : dims) temp.dims.push_back(dim.index);
  }
  const auto with_temp = [&](std::span<const OpId> own, Access access) {
    Kernel kernel = with_effects(graph, own);
    kernel.params[kernel.params.add({temp, product.loc})].declared.access = access;
    ir::Rewriter b(kernel);
    b.run([&](OpId id) {
      b.keep(id);
      if (id != graph[operand].def) return;
      const bool stores = access == Access::Out;
      std::vector<ValueId> operands = {stores ? operand : b.constant(type.element, int64_t{0}), b.boolean(true)};
      for (const int dim : temp.dims) operands.push_back(b.leaf(Opcode::Position, DimId(dim)));
      const ir::Attributes to_temp{.param = ir::ParamId(graph.params.size())};
      stores ? static_cast<void>(b.add(Opcode::Store, operands, {}, to_temp))
             : b.replace(operand, b.value(Opcode::Load, operands, type, to_temp));
    });
    return kernel;
  };
  return {.gain = Staging::Gain::FewerRepeats,
          .kernels = {half_of(with_temp({}, Access::Out), "make" + std::to_string(number)),
                      half_of(with_temp(effects, Access::In), "use" + std::to_string(number))},
          .temps = {temp},
          .repeats = graph.type(product.result()).dims - type.dims};
}

bool can_store(const Kernel& graph, ValueId value) {
  const DimSet dims = graph.type(value).dims;
  for (const DimId dim : dims) {
    if (graph[dim].twin_of) return false;
  }
  return dims.size() <= limits::kRank && graph.params.size() < limits::kParameters;
}

}  // namespace

std::vector<Staging> stagings_of(const Kernel& graph) {
  const std::vector<OpId>& ops = graph[graph.body].ops;
  std::vector<OpId> effects;
  std::ranges::copy_if(ops, std::back_inserter(effects), [&](OpId id) { return ir::has_effect(graph[id]); });
  if (effects.empty()) return {};
  std::vector<Staging> all;
  if (std::optional<Staging> staging = by_effects(graph, effects)) all.push_back(std::move(*staging));
  if (std::optional<Staging> staging = by_runs(graph)) all.push_back(std::move(*staging));

  std::set<ValueId> costly;  // These are made from a product.
  const auto is_costly = [&](ValueId value) { return costly.contains(value); };
  // What follows an effect may depend on it.
  for (const OpId id : std::span(ops.begin(), std::ranges::find(ops, effects[0]))) {
    const Op& op = graph[id];
    if (op.code == Opcode::Mma || std::ranges::any_of(op.operands, is_costly))
      costly.insert(op.results.begin(), op.results.end());
    if (op.code != Opcode::Mma) continue;
    for (const ValueId operand : std::span(op.operands).first(2)) {
      if (all.size() < kMostStagings && is_costly(operand) && can_store(graph, operand) &&
          !graph.type(operand).dims.contains(graph.type(op.result()).dims))
        all.push_back(by_operand(graph, effects, op, operand, all.size()));
    }
  }
  return all;
}

}  // namespace tkw::derive
