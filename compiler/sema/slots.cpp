#include "compiler/sema/slots.h"

#include <algorithm>

#include "compiler/ir/names.h"
#include "compiler/sema/dimensions.h"
#include "compiler/sema/formulas.h"

namespace tkw::sema {
namespace {

DimId add_dim(Context& context, ir::Dim dim) {
  context.limit(context.kernel.dims.size() + 1, ir::kMaxDeclaredDims, dim.loc, "dimensions");
  return context.kernel.dims.add(std::move(dim));
}

/// Moves `value` from the positions of each step to the slots that `model` has, or back.
ValueId move(Context& context, ValueId value, ValueId model, ValueId otherwise, bool to_slots) {
  ir::Builder& b = context.builder;
  Type type = context.kernel.type(value);
  std::vector<ValueId> operands = {value, otherwise};
  ir::Attributes attributes;
  for (const auto& [dim, slots] : context.slots) {
    if (!context.loops.contains(context.kernel.original(dim)) || !context.dims(model).contains(slots)) continue;
    const ValueId position = b.leaf(Opcode::Position, dim);
    const ValueId first = b.reduce(Opcode::Min, position, {dim});
    operands.push_back(to_slots ? b.apply(Opcode::Add, {first, b.leaf(Opcode::Position, slots)})
                                : b.apply(Opcode::Sub, {position, first}));
    attributes.dims.push_back(to_slots ? dim : slots);
    type.dims = (type.dims - DimSet{attributes.dims.back()}) | context.dims(operands.back());
  }
  return attributes.dims.empty() ? value : b.value(Opcode::Gather, std::move(operands), type, std::move(attributes));
}

}  // namespace

DimId dim_or_slots(Context& context, DimId dim) {
  ir::Kernel& kernel = context.kernel;
  const DimId original = kernel.original(dim);
  const std::optional<Formula> step = kernel[original].step_by;
  if (!step || context.loops.contains(original)) return dim;
  if (const auto found = context.slots.find(dim); found != context.slots.end()) return found->second;
  // Nothing proves that the result is the same for any number of slots.
  for (const ir::SymbolId symbol : kernel.symbols.ids()) kernel.symbols[symbol].unproved |= mentions(*step, symbol);
  const std::string name = kernel[dim].name;
  // Only a dimension with a twin can be subscripted within a step.
  if (!is_twinned(kernel, dim))
    add_dim(context, {.name = ir::fresh_name(kernel, name + "_twin"), .loc = context.builder.loc, .twin_of = dim});
  return context.slots[dim] = add_dim(context, {.name = name, .loc = context.builder.loc, .extent = step});
}

DimId as_held(const Context& context, DimId dim, DimSet held) {
  const auto found = context.slots.find(dim);
  return found != context.slots.end() && held.contains(found->second) ? found->second : dim;
}

void name_slots(Context& context) {
  ir::Kernel& kernel = context.kernel;
  for (const auto& [dim, slots] : context.slots)
    kernel[slots].name = ir::fresh_name(kernel, kernel[dim].name + "_slots");
}

ValueId in_step(Context& context, ValueId value) {
  const auto has_slots = [&](const auto& each) { return context.dims(value).contains(each.second); };
  if (std::ranges::none_of(context.slots, has_slots)) return value;
  return move(context, value, value, context.builder.constant(context.kernel.type(value).element, int64_t{0}), false);
}

ValueId in_slots(Context& context, ValueId value, ValueId old) { return move(context, value, old, old, true); }

}  // namespace tkw::sema
