#include "compiler/derive/ordering.h"

#include <algorithm>
#include <utility>

#include "compiler/derive/folds.h"
#include "compiler/ir/aliasing.h"

namespace tkw::derive {
namespace {

std::vector<ir::ParamId> aliases_of(const Kernel& kernel, const Op& access) {
  std::vector<ir::ParamId> aliases;
  for (const ir::ParamId other : kernel.params.ids()) {
    if (ir::may_alias(kernel, access.attributes.param, other)) aliases.push_back(other);
  }
  return aliases;
}

}  // namespace

Ordering::Ordering(const Kernel& graph, DimSet stepped)
    : graph_(graph), awaited_(graph.values.size()), awaited_by_passes_(graph.values.size()) {
  std::map<ir::ParamId, size_t> last_write;
  std::map<ir::ParamId, std::vector<OpId>> loads;  // Since then.
  for (const OpId id : graph[graph.body].ops) {
    const Op& op = graph[id];
    if (ir::is_access(op.code)) places_.emplace(id, static_cast<int>(places_.size()));
    if (op.code == Opcode::Load) loads[op.attributes.param].push_back(id);
    for (const ValueId result : op.results) {
      size_t& awaited = awaited_[result.index];
      size_t& by_passes = awaited_by_passes_[result.index];
      awaited = op.code == Opcode::Load ? last_write[op.attributes.param] : 0;
      for (const ValueId operand : op.operands) {
        awaited = std::max(awaited, awaited_[operand.index]);
        by_passes = std::max(by_passes, awaited_by_passes_[operand.index]);
      }
      if (!(folded_dims(graph, op) & stepped).empty()) by_passes = awaited;
    }
    if (!ir::has_effect(op)) continue;
    effects_.push_back(id);
    std::vector<OpId>& overwritten = overwritten_.emplace_back();
    if (!ir::writes_global(op.code)) continue;
    for (const ir::ParamId alias : aliases_of(graph, op)) {
      last_write[alias] = effects_.size();
      for (const OpId load : std::exchange(loads[alias], {})) overwritten.push_back(load);
    }
  }
}

size_t Ordering::awaited_by_passes(OpId effect) const {
  size_t awaited = 0;
  for (const ValueId operand : graph_[effect].operands) awaited = std::max(awaited, awaited_by_passes_[operand.index]);
  return awaited;
}

std::optional<DimSet> Ordering::misplaced(const Kernel& kernel, const std::map<OpId, OpId>& origins) const {
  std::map<ir::ParamId, int> last_load;
  std::map<ir::ParamId, int> last_write;
  std::optional<DimSet> dims;
  ir::walk(kernel, kernel.body, [&](OpId id) {
    const Op& op = kernel[id];
    if (!ir::is_access(op.code)) return;
    const bool loads = op.code == Opcode::Load;
    const int place = places_.at(origins.at(id));
    // Writes are never out of order among themselves.
    if (!dims && place < (loads ? last_write : last_load)[op.attributes.param])
      dims = ir::span_of(graph_, graph_[origins.at(id)]);
    for (const ir::ParamId alias : aliases_of(kernel, op)) {
      int& last = (loads ? last_load : last_write)[alias];
      last = std::max(last, place);
    }
  });
  return dims;
}

}  // namespace tkw::derive
