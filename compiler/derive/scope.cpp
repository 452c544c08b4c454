#include "compiler/derive/scope.h"

namespace tkw::derive {

ValueId Scope::find(ValueId value) const {
  if (const auto found = values.find(value); found != values.end()) return found->second;
  return parent != nullptr ? parent->find(value) : ValueId();
}

Scope& Scope::home_of(DimSet dims) {
  return parent != nullptr && parent->open.contains(dims) ? parent->home_of(dims) : *this;
}

State carry(Kernel& kernel, Scope& inner, const Scope& outer, ValueId initial) {
  const ir::Value model{.type = kernel.type(initial), .def = inner.loop, .name = kernel[initial].name};
  State state{kernel.values.add(model), kernel.values.add(model), inner.yields.size()};
  kernel[inner.block].arguments.push_back(state.before);
  kernel[inner.loop].results.push_back(state.result);
  inner.yields.push_back(state.before);
  if (inner.parent != &outer) {
    const State around = carry(kernel, *inner.parent, outer, initial);
    inner.parent->yields[around.slot] = state.result;
    initial = around.before;
    state.result = around.result;
  }
  kernel[inner.loop].operands.push_back(initial);
  return state;
}

Nest::Nest(Kernel& kernel, Scope& outer, std::span<const std::vector<DimId>> levels, SourceLoc loc)
    : kernel_(kernel), outer_(outer) {
  for (const std::vector<DimId>& dims : levels) {
    Scope loop{.parent = &inner(), .open = inner().open, .block = kernel.blocks.add({})};
    for (const DimId dim : dims) loop.open.insert(dim);
    loop.loop =
        kernel.ops.add({.code = Opcode::For, .regions = {loop.block}, .attributes = {.dims = dims}, .loc = loc});
    loops_.push_back(loop);
  }
}

void Nest::end() {
  for (; !loops_.empty(); loops_.pop_back()) {
    const Scope& loop = loops_.back();
    builder_in(kernel_, loop, kernel_[loop.loop].loc).add(Opcode::Yield, loop.yields);
    kernel_[loop.parent->block].ops.push_back(loop.loop);
  }
}

ir::Builder builder_in(Kernel& kernel, const Scope& scope, SourceLoc loc) {
  ir::Builder builder(kernel, scope.block);
  builder.loc = loc;
  return builder;
}

}  // namespace tkw::derive
