#include "compiler/derive/staging.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <ranges>
#include <set>
#include <string>

#include "compiler/derive/folds.h"
#include "compiler/derive/freedom.h"
#include "compiler/derive/grouping.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/names.h"
#include "compiler/ir/rewriter.h"
#include "compiler/support/limits.h"

namespace tkw::derive {
namespace {

/// Each is a copy of the graph, and costs a search to judge.
constexpr size_t kMostStagings = 6;

/// Workgroups can share only the dimensions that every effect has. So this parts the first effect, and those like it
/// that can follow it, from the others.
std::optional<Staging> by_effects(const Kernel& graph, std::span<const OpId> effects) {
  const auto differs = [&](OpId id) { return span_of(graph, graph[id]) != span_of(graph, graph[effects[0]]); };
  const auto count = static_cast<size_t>(std::ranges::find_if(effects, differs) - effects.begin());
  if (count == effects.size()) return std::nullopt;
  if (!std::ranges::all_of(effects.subspan(count), differs) && commute(graph, effects)) {
    std::array<std::vector<OpId>, 2> groups;
    for (const OpId id : effects) groups[differs(id) ? 1 : 0].push_back(id);
    return Staging{
        .kernels = {half_of(with_effects(graph, groups[0]), "head"), half_of(with_effects(graph, groups[1]), "tail")},
        .apart = aliases_of(graph)};
  }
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

/// Stores `operand` in a temp whose axes are `dims`. `staging` says what that gains.
Staging by_value(const Kernel& graph, std::span<const OpId> effects, ValueId operand, std::span<const DimId> dims,
                 size_t number, Staging staging) {
  const ir::Type type = graph.type(operand);
  Parameter temp{.name = fresh_name(graph, graph[operand].name.empty() ? "operand" : graph[operand].name),
                 .element = type.element};
  for (const DimId dim : dims) temp.dims.push_back(dim.index);
  const auto with_temp = [&](std::span<const OpId> own, Access access) {
    Kernel kernel = with_effects(graph, own);
    const ir::Attributes to_temp{.param = kernel.params.add({temp, graph.def(operand).loc})};
    kernel.params[to_temp.param].declared.access = access;
    ir::Rewriter b(kernel);
    b.run([&](OpId id) {
      b.keep(id);
      if (id != graph[operand].def) return;
      const bool stores = access == Access::Out;
      const std::vector<ValueId> operands =
          temp_operands(b, to_temp.param, stores ? operand : b.constant(type.element, int64_t{0}));
      stores ? static_cast<void>(b.add(Opcode::Store, operands, {}, to_temp))
             : b.replace(operand, b.value(Opcode::Load, operands, type, to_temp));
    });
    return kernel;
  };
  staging.kernels = {half_of(with_temp({}, Access::Out), "make" + std::to_string(number)),
                     half_of(with_temp(effects, Access::In), "use" + std::to_string(number))};
  staging.temps = {temp};
  return staging;
}

/// Those of `dims`, with the ones in `rows` last.
std::vector<DimId> axes_of(DimSet dims, DimSet rows) {
  std::vector<DimId> axes;
  for (const DimSet part : {dims - rows, dims & rows}) {
    for (const DimId dim : part) axes.push_back(dim);
  }
  return axes;
}

/// What becomes of a value: the dimensions of the folds and of the effects that it reaches.
struct Uses {
  DimSet folded;
  DimSet written;
};

std::vector<Uses> uses_of(const Kernel& graph) {
  std::vector<Uses> all(graph.values.size());
  for (const OpId id : graph[graph.body].ops | std::views::reverse) {
    const Op& op = graph[id];
    Uses own{folded_dims(graph, op), ir::has_effect(op) ? span_of(graph, op) : DimSet()};
    const auto add = [](Uses& to, const Uses& more) { to = {to.folded | more.folded, to.written | more.written}; };
    for (const ValueId result : op.results) add(own, all[result.index]);
    for (const ValueId operand : op.operands) add(all[operand.index], own);
  }
  return all;
}

bool can_store(const Kernel& graph, ValueId value) {
  const DimSet dims = graph.type(value).dims;
  for (const DimId dim : dims) {
    if (graph[dim].twin_of) return false;
  }
  return dims.size() <= limits::kRank && graph.params.size() < limits::kParameters;
}

}  // namespace

Kernel with_effects(Kernel graph, std::span<const OpId> kept) {
  std::erase_if(graph[graph.body].ops,
                [&](OpId id) { return ir::has_effect(graph[id]) && std::ranges::count(kept, id) == 0; });
  for (ir::Param& param : graph.params) param.declared.overwritten = false;
  return graph;
}

bool commute(const Kernel& graph, std::span<const OpId> effects) {
  std::set<ir::ParamId> written;
  return std::ranges::all_of(effects, [&](OpId id) {
    const ir::ParamId tensor = graph[id].attributes.param;
    return graph[id].code == Opcode::Store && graph[tensor].access == Access::Out && written.insert(tensor).second;
  });
}

std::vector<std::pair<int, int>> aliases_of(const Kernel& graph) {
  std::vector<std::pair<int, int>> pairs;
  for (const ir::ParamId first : graph.params.ids()) {
    for (const ir::ParamId second : graph.params.ids()) {
      if (first < second && ir::may_alias(graph, first, second)) pairs.emplace_back(first.index, second.index);
    }
  }
  return pairs;
}

std::vector<Staging> stagings_of(const Kernel& graph) {
  const std::vector<OpId>& ops = graph[graph.body].ops;
  std::vector<OpId> effects;
  std::ranges::copy_if(ops, std::back_inserter(effects), [&](OpId id) { return ir::has_effect(graph[id]); });
  if (effects.empty()) return {};
  std::vector<Staging> all;
  if (std::optional<Staging> staging = by_shares(graph, effects)) all.push_back(std::move(*staging));
  if (std::optional<Staging> staging = by_effects(graph, effects)) all.push_back(std::move(*staging));
  if (std::optional<Staging> staging = by_runs(graph)) all.push_back(std::move(*staging));

  const auto offer = [&](ValueId value, DimSet rows, Staging staging) {
    if (all.size() < kMostStagings && can_store(graph, value))
      all.push_back(
          by_value(graph, effects, value, axes_of(graph.type(value).dims, rows), all.size(), std::move(staging)));
  };
  // What follows an effect may depend on it.
  const std::span<const OpId> early(ops.begin(), std::ranges::find(ops, effects[0]));
  std::set<ValueId> costly;  // These are made from a product.
  const auto is_costly = [&](ValueId value) { return costly.contains(value); };
  for (const OpId id : early) {
    const Op& op = graph[id];
    if (op.code == Opcode::Mma || std::ranges::any_of(op.operands, is_costly))
      costly.insert(op.results.begin(), op.results.end());
    if (op.code != Opcode::Mma) continue;
    for (const ValueId operand : std::span(op.operands).first(2)) {
      const DimSet repeats = graph.type(op.result()).dims - graph.type(operand).dims;
      if (is_costly(operand) && !repeats.empty())
        offer(operand, folded_dims(graph, op), {.gain = Staging::Gain::FewerRepeats, .repeats = repeats});
    }
  }

  const Freedom freedom = freedom_of(graph);
  const auto products = static_cast<int>(std::ranges::count(ops, Opcode::Mma, [&](OpId id) { return graph[id].code; }));
  const std::vector<Uses> uses = uses_of(graph);
  for (const OpId id : early) {
    if (graph[id].code != Opcode::Mma && graph[id].code != Opcode::Reduce) continue;
    const ValueId result = graph[id].result();
    const DimSet dims = graph.type(result).dims;
    if (graph[id].code == Opcode::Mma && !(dims & freedom.revisited & uses[result.index].folded).empty()) {
      offer(result, freedom.revisited, {.gain = Staging::Gain::FewerPasses, .products = products});
    } else if (!(folded_dims(graph, graph[id]) & uses[result.index].written).empty() &&
               !(dims & freedom.leading).empty()) {
      // The rest can then be shared along what the fold removes, and need not merge its parts in every workgroup.
      offer(result, freedom.leading, {.gain = Staging::Gain::MoreWorkgroups});
    }
  }
  return all;
}

}  // namespace tkw::derive
