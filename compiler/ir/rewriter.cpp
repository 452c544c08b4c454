#include "compiler/ir/rewriter.h"

#include <algorithm>
#include <utility>

namespace tkw::ir {
namespace {

void insert_at(Builder& builder, BlockId block, std::ptrdiff_t place, const std::function<void()>& build) {
  std::vector<OpId>& ops = builder.kernel[block].ops;
  const auto old_size = std::ssize(ops);
  builder.block = block;
  build();
  std::rotate(ops.begin() + place, ops.begin() + old_size, ops.end());
}

}  // namespace

void Rewriter::run(Rule rule) {
  rule_ = std::move(rule);
  rewrite_region(kernel.body);
}

void Rewriter::keep(OpId op) {
  for (const BlockId region : kernel[op].regions) rewrite_region(region);
  append(op);
}

void Rewriter::rewrite_region(BlockId region) {
  const BlockId outer = std::exchange(block, region);
  const SourceLoc outer_loc = loc;
  for (const OpId op : std::exchange(kernel[region].ops, {})) {
    update(op);
    rule_(op);
  }
  block = outer;
  loc = outer_loc;
}

std::vector<ValueId> Rewriter::splice(BlockId region) {
  const std::vector<OpId> ops = kernel[region].ops;
  for (const OpId op : ops) {
    update(op);
    if (op != ops.back()) rule_(op);
  }
  return kernel[ops.back()].operands;
}

void Rewriter::update(OpId op) {
  for (ValueId& operand : kernel[op].operands) operand = current(operand);
  loc = kernel[op].loc;
}

void Rewriter::replace(ValueId from, ValueId to) {
  if (from == to) return;
  replacements_[from] = to;
  const bool nameless = kernel[to].name.empty() && kernel.def(to).code != Opcode::Constant;
  if (nameless) kernel[to].name = kernel[from].name;
}

void Rewriter::replace_results(OpId op, std::span<const ValueId> values) {
  for (size_t i = 0; i < values.size(); ++i) replace(kernel[op].results[i], values[i]);
}

ValueId Rewriter::current(ValueId value) const {
  const auto found = replacements_.find(value);
  return found == replacements_.end() ? value : found->second;
}

ValueId Cloner::operator()(ValueId value) const {
  const auto found = map.find(value);
  return found == map.end() ? value : found->second;
}

OpId Cloner::clone(OpId original) {
  Kernel& kernel = builder_.kernel;
  const OpId id = kernel.ops.add(kernel[original]);
  Op& op = kernel[id];
  for (ValueId& operand : op.operands) operand = (*this)(operand);
  const auto renew = [&](ValueId& value) { value = map[value] = value_like(kernel, value, id); };
  for (BlockId& region : op.regions) {
    const BlockId source = std::exchange(region, kernel.blocks.add({.arguments = kernel[region].arguments}));
    for (ValueId& argument : kernel[region].arguments) renew(argument);
    const BlockId outer = std::exchange(builder_.block, region);
    for (const OpId inner : kernel[source].ops) clone(inner);
    builder_.block = outer;
  }
  for (ValueId& result : op.results) renew(result);
  builder_.append(id);
  return id;
}

std::vector<ValueId> Cloner::clone_body(BlockId region) {
  const Kernel& kernel = builder_.kernel;
  const std::vector<OpId>& ops = kernel[region].ops;
  for (size_t i = 0; i + 1 < ops.size(); ++i) clone(ops[i]);
  std::vector<ValueId> yielded = kernel[ops.back()].operands;
  for (ValueId& value : yielded) value = (*this)(value);
  return yielded;
}

ValueId Cloner::clone_slice(ValueId value, const std::function<bool(ValueId)>& follow) {
  if (!map.contains(value) && follow(value)) {
    const OpId def = builder_.kernel[value].def;
    for (const ValueId operand : builder_.kernel[def].operands) clone_slice(operand, follow);
    clone(def);
  }
  return (*this)(value);
}

void insert_after(Builder& builder, const Structure& structure, ValueId value, const std::function<void()>& build) {
  Kernel& kernel = builder.kernel;
  const OpId def = kernel[value].def;
  BlockId block = structure.block(def);
  for (const BlockId region : kernel[def].regions) {
    if (std::ranges::count(kernel[region].arguments, value) > 0) block = region;
  }
  const std::vector<OpId>& ops = kernel[block].ops;
  const auto found = std::ranges::find(ops, def);
  builder.loc = kernel[def].loc;
  insert_at(builder, block, found == ops.end() ? 0 : found - ops.begin() + 1, build);
}

void insert_before(Builder& builder, const Structure& structure, OpId op, const std::function<void()>& build) {
  const std::vector<OpId>& ops = builder.kernel[structure.block(op)].ops;
  insert_at(builder, structure.block(op), std::ranges::find(ops, op) - ops.begin(), build);
}

ValueId value_like(Kernel& kernel, ValueId model, OpId def) {
  Value value = kernel[model];
  value.def = def;
  return kernel.values.add(std::move(value));
}

void copy_placement(Kernel& kernel, ValueId to, ValueId model) {
  kernel[to].name = kernel[model].name;
  kernel[to].home = kernel[model].home;
  kernel[to].layout = kernel[model].layout;
}

}  // namespace tkw::ir
