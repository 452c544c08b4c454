#include "compiler/sema/spellings.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "compiler/ir/aliasing.h"

namespace tkw::sema {

using namespace ir;

std::map<ValueId, ValueId> first_spellings(const Kernel& kernel) {
  using Key = std::tuple<Opcode, Type, std::vector<ValueId>, uint64_t, std::vector<DimId>, ParamId, SymbolId, BlockId>;
  std::map<Key, ValueId> seen;
  std::map<ValueId, ValueId> first;
  const Structure structure(kernel);
  uint64_t writes = 0;
  walk(kernel, kernel.body, [&](OpId id) {
    const Op& op = kernel[id];
    const Attributes& says = op.attributes;
    writes += writes_global(op.code) ? 1 : 0;
    if (!is_leaf(op.code) && (!is_elementwise(op.code) || op.code == Opcode::Ptx) && op.code != Opcode::Load) return;
    std::vector<ValueId> operands;
    for (const ValueId operand : op.operands) operands.push_back(first.try_emplace(operand, operand).first->second);
    if (has_trait(op.code, kCommutes)) std::ranges::sort(operands);
    // Two loads of a tensor that may change are the same within one block, if no write lies between them.
    const bool may_change = op.code == Opcode::Load && !is_constant(kernel, says.param);
    const uint64_t bits =
        may_change ? writes : std::visit([](auto held) { return std::bit_cast<uint64_t>(held); }, says.number);
    const Key key{op.code,     kernel.type(op.result()),
                  operands,    bits,
                  says.dims,   says.param,
                  says.symbol, may_change ? structure.block(id) : BlockId()};
    first[op.result()] = seen.try_emplace(key, op.result()).first->second;
  });
  return first;
}

}  // namespace tkw::sema
