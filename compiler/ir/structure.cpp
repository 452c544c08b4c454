#include "compiler/ir/structure.h"

#include <algorithm>

#include "compiler/ir/aliasing.h"

namespace tkw::ir {

Structure::Structure(const Kernel& kernel) : kernel_(kernel), places_(kernel.ops.size()), users_(kernel.values.size()) {
  visit(kernel.body, {});
}

void Structure::visit(BlockId block, OpId parent) {
  for (const OpId id : kernel_[block].ops) {
    places_[id.index] = {parent, block, static_cast<int>(order_.size())};
    order_.push_back(id);
    if (writes_global(kernel_[id].code)) global_writes_.push_back(id);
    if (kernel_[id].code == Opcode::CopyIn) copies_in_.push_back(id);
    for (const ValueId operand : kernel_[id].operands) users_[operand.index].push_back(id);
    for (const BlockId region : kernel_[id].regions) visit(region, id);
    places_[id.index].last = static_cast<int>(order_.size()) - 1;
  }
}

std::span<const OpId> Structure::users(ValueId value) const {
  if (value.index >= std::ssize(users_)) return {};
  return users_[value.index];
}

bool Structure::contains(OpId outer, OpId inner) const {
  return position(inner) >= 0 && position(outer) <= position(inner) && position(inner) <= last_position(outer);
}

bool Structure::defined_inside(ValueId value, OpId op) const {
  const OpId def = kernel_[value].def;
  if (def != op) return contains(op, def);
  return std::ranges::find(kernel_[op].results, value) == kernel_[op].results.end();
}

OpId Structure::ancestor_in(BlockId wanted, OpId op) const {
  while (op && block(op) != wanted) op = parent(op);
  return op;
}

OpId Structure::loop_of(OpId op) const {
  op = parent(op);
  while (op && !is_loop(kernel_[op].code)) op = parent(op);
  return op;
}

int Structure::loop_depth(OpId op) const {
  int depth = 0;
  for (OpId loop = loop_of(op); loop; loop = loop_of(loop)) ++depth;
  return depth;
}

std::vector<Carried> carried_by(const Kernel& kernel, OpId id) {
  const Op& op = kernel[id];
  std::vector<Carried> all;
  if (op.regions.empty()) return all;
  const int count = static_cast<int>(op.results.size());
  for (int i = 0; i < count; ++i) {
    Carried& carried = all.emplace_back(Carried{.result = op.results[i]});
    if (is_loop(op.code)) carried.sources.push_back({id, static_cast<int>(op.operands.size()) - count + i});
    for (const BlockId region : op.regions) {
      const Block& block = kernel[region];
      if (is_loop(op.code)) carried.arguments.push_back(block.arguments[block.arguments.size() - count + i]);
      const bool yields_condition = op.code == Opcode::While && region == op.regions[0];
      if (!yields_condition) carried.sources.push_back({block.ops.back(), i});
    }
  }
  return all;
}

std::vector<ValueId> inputs_of(const Kernel& kernel, const Structure& structure, OpId op) {
  std::vector<ValueId> inputs;
  walk(kernel, op, [&](OpId inner) {
    for (const ValueId operand : kernel[inner].operands) {
      if (!structure.defined_inside(operand, op)) inputs.push_back(operand);
    }
  });
  return inputs;
}

}  // namespace tkw::ir
