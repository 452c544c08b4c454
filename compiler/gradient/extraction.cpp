#include "compiler/gradient/extraction.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "compiler/gradient/blocks.h"
#include "compiler/gradient/weights.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/structure.h"
#include "compiler/sema/coverage.h"

namespace tkw::gradient {
namespace {

/// The load that gives what a `Gather` does, if its tile is a plain load. That needs no dimension whole.
ValueId as_read(Algebra& b, const std::vector<ValueId>& operands, const std::vector<DimId>& dims) {
  const Op& load = b.kernel.def(operands[0]);
  if (load.code != Opcode::Load || b.kernel[load.attributes.param].access != Access::In ||
      !is_in_place(b.kernel, load) || !b.is_number(operands[1], 0))
    return {};
  std::vector<ValueId> indices;
  for (const DimId axis : axes_of(b.kernel[load.attributes.param])) {
    const size_t at = std::ranges::find(dims, axis) - dims.begin();
    indices.push_back(at < dims.size() ? operands[2 + at] : b.position(axis));
  }
  return b.load(load.attributes.param, indices);
}

/// Puts each value right before its first use, unless it has a name or several uses. Statements then read as wholes.
void order_for_reading(Kernel& kernel) {
  const ir::Structure structure(kernel);
  std::vector<OpId>& ops = kernel[kernel.body].ops;
  std::set<OpId> placed;
  const std::function<void(OpId)> place = [&](OpId id) {
    if (!placed.insert(id).second) return;
    for (const ValueId operand : kernel[id].operands) place(kernel[operand].def);
    ops.push_back(id);
  };
  for (const OpId id : std::exchange(ops, {})) {
    const Op& op = kernel[id];
    if (op.results.size() != 1 || !kernel[op.result()].name.empty() || structure.users(op.result()).size() > 1)
      place(id);
  }
}

}  // namespace

DimSet dims_used_by(const Kernel& graph, const Stage& stage) {
  DimSet dims;
  for (const ValueId value : stage.values) {
    const Op& op = graph.def(value);
    dims |= op.code == Opcode::Extent ? DimSet{op.attributes.dims[0]} : graph.type(value).dims;
  }
  return dims;
}

void extract(const Kernel& graph, const Storage& storage, const Stage& stage, Heading& heading) {
  for (ir::Param& param : heading.kernel.params) param.declared.overwritten = false;
  Algebra b(heading.kernel);
  std::map<ValueId, ValueId> copies;
  const auto copy = [&](const Op& op) {
    std::vector<ValueId> operands;
    for (const ValueId operand : op.operands) operands.push_back(copies.at(operand));
    ir::Attributes attributes = op.attributes;
    if (attributes.param) attributes.param = heading.params.at(attributes.param);
    if (ir::is_access(op.code)) join_axes(b, graph, graph[op.attributes.param], b.kernel[attributes.param], operands);
    drop_bounds(b, op.code, attributes.param, operands);
    if (const ValueId read = op.code == Opcode::Gather ? as_read(b, operands, attributes.dims) : ValueId())
      return std::vector{read};
    std::vector<ir::Type> types;
    for (const ValueId result : op.results) types.push_back(graph.type(result));
    // With the condition outside, a cut can tell which steps have no weight, as it could beside the maximum.
    const bool is_power = op.code == Opcode::Exp || op.code == Opcode::Exp2;
    if (const std::optional<Masked> masked = is_power ? as_masked(b, operands[0]) : std::nullopt)
      return std::vector{b.broadcast(b.masked(masked->condition, b.apply(op.code, {masked->x})), types[0].dims)};
    if (types.size() == 1) return std::vector{b.value(op.code, std::move(operands), types[0], std::move(attributes))};
    return b.kernel[b.add(op.code, std::move(operands), types, std::move(attributes))].results;
  };
  for (const ValueId value : stage.values) {
    const Op& op = graph.def(value);
    b.loc = op.loc;
    const ParamId home = storage.home_of(value);
    if (home && std::ranges::none_of(stage.effects, [&](OpId id) { return graph[id].attributes.param == home; })) {
      copies[value] = b.load(heading.params.at(home), b.own_positions(heading.params.at(home)));
    } else if (!copies.contains(value)) {
      const std::vector<ValueId> results = copy(op);
      for (size_t i = 0; i < results.size(); ++i)
        copies.try_emplace(op.results[i], b.named(results[i], graph[op.results[i]].name));
    }
  }
  for (const OpId effect : stage.effects) copy(graph[effect]);
  ir::remove_dead_code(heading.kernel);
  order_for_reading(heading.kernel);
  sema::mark_overwritten(heading.kernel);
}

}  // namespace tkw::gradient
