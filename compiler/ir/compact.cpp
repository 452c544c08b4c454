#include "compiler/ir/compact.h"

#include <utility>
#include <vector>

namespace tkw::ir {
namespace {

/// Keeps the items that are `reached`, and gives the new id of each by its old one.
template <typename IdType, typename Item>
std::vector<IdType> keep_only(Table<IdType, Item>& table, const std::vector<bool>& reached) {
  Table<IdType, Item> kept;
  std::vector<IdType> ids(reached.size());
  for (const IdType id : table.ids()) {
    if (reached[id.index]) ids[id.index] = kept.add(std::move(table[id]));
  }
  table = std::move(kept);
  return ids;
}

template <typename IdType>
void renumber(std::vector<IdType>& list, const std::vector<IdType>& ids) {
  for (IdType& id : list) id = ids[id.index];
}

}  // namespace

void compact(Kernel& kernel) {
  std::vector<bool> ops(kernel.ops.size());
  std::vector<bool> values(kernel.values.size());
  std::vector<bool> blocks(kernel.blocks.size());
  blocks[kernel.body.index] = true;
  walk(kernel, kernel.body, [&](OpId id) {
    ops[id.index] = true;
    for (const ValueId result : kernel[id].results) values[result.index] = true;
    for (const BlockId region : kernel[id].regions) {
      blocks[region.index] = true;
      for (const ValueId argument : kernel[region].arguments) values[argument.index] = true;
    }
  });
  const std::vector<OpId> op_ids = keep_only(kernel.ops, ops);
  const std::vector<ValueId> value_ids = keep_only(kernel.values, values);
  const std::vector<BlockId> block_ids = keep_only(kernel.blocks, blocks);
  kernel.body = block_ids[kernel.body.index];
  for (Value& value : kernel.values) value.def = op_ids[value.def.index];
  for (Op& op : kernel.ops) {
    renumber(op.operands, value_ids);
    renumber(op.results, value_ids);
    renumber(op.regions, block_ids);
  }
  for (Block& block : kernel.blocks) {
    renumber(block.arguments, value_ids);
    renumber(block.ops, op_ids);
  }
}

}  // namespace tkw::ir
