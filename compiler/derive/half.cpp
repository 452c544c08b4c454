#include "compiler/derive/half.h"

#include <map>
#include <set>
#include <utility>

#include "compiler/ir/dead_code.h"
#include "compiler/ir/structure.h"
#include "compiler/sema/sweep.h"

namespace tkw::derive {

using ir::ParamId;

Half half_of(Kernel kernel, const std::string& role) {
  kernel.name += kHalfMark + role;
  ir::remove_dead_code(kernel);
  std::set<ParamId> used;
  ir::walk(kernel, kernel.body, [&](OpId id) { used.insert(kernel[id].attributes.param); });
  std::vector<int> origins;
  std::map<ParamId, ParamId> numbers;
  const auto all = std::exchange(kernel.params, {});
  for (const ParamId id : all.ids()) {
    if (all[id].declared.is_tensor && !used.contains(id)) continue;
    numbers[id] = kernel.params.add(all[id]);
    origins.push_back(id.index);
  }
  ir::walk(kernel, kernel.body, [&](OpId id) {
    if (ParamId& param = kernel[id].attributes.param; param) param = numbers.at(param);
  });
  const auto renumber = [&](Formula& formula) {
    formula = substitute(formula, [&](const Formula& leaf) {
      return leaf.kind == Formula::Kind::Scalar ? Formula::leaf(leaf.kind, numbers.at(ParamId(leaf.index)).index)
                                                : leaf;
    });
  };
  for (ir::Condition& assumption : kernel.assumptions) renumber(assumption.formula);
  for (ir::Dim& dim : kernel.dims) {
    if (dim.extent) renumber(*dim.extent);
  }
  sema::sweep(kernel);
  return {std::move(kernel), std::move(origins)};
}

std::vector<ValueId> temp_operands(ir::Builder& b, ParamId temp, ValueId data, DimId parts, ValueId part) {
  std::vector<ValueId> operands = {data, b.boolean(true)};
  for (const int dim : b.kernel[temp].dims)
    operands.push_back(DimId(dim) == parts ? part : b.leaf(Opcode::Position, DimId(dim)));
  return operands;
}

Binding binding_of(const Half& half, const Binding& both) {
  Binding binding{.extents = both.extents};
  for (const int origin : half.origins) binding.arguments.push_back(both.arguments[origin]);
  return binding;
}

}  // namespace tkw::derive
