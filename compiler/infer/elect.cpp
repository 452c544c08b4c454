#include <algorithm>

#include "compiler/infer/passes.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/variation.h"

namespace tkw::infer {
namespace {

/// Those along which all workgroups do the same to the tensor's memory, and none could tell who did it.
DimSet repeating_dims(const Kernel& kernel, const Variations& variations, const Variations::Write& write) {
  const auto is_same_memory = [&](ParamId other) {
    return may_alias(kernel, kernel[write.store].attributes.param, other);
  };
  if (std::ranges::any_of(variations.read(), is_same_memory)) return {};
  // Where an extent is ragged, the first workgroup may be one that does not run.
  DimSet dims = write.shared - variations.of_ragged();
  for (const Variations::Write& other : variations.writes()) {
    const Op& store = kernel[other.store];
    if (is_same_memory(store.attributes.param))
      dims = (dims & other.shared) - variations.of(store.operands[kDataOperand]).varies;
  }
  return dims;
}

}  // namespace

void elect(Kernel& kernel, Context& /*context*/) {
  const Variations variations(kernel);
  std::map<OpId, DimSet> repeated;
  for (const Variations::Write& write : variations.writes()) {
    if (!write.shared.empty()) repeated[write.store] = repeating_dims(kernel, variations, write);
  }
  if (repeated.empty()) return;
  Rewriter b(kernel);
  b.run([&](OpId id) {
    for (const DimId dim : repeated.contains(id) ? repeated.at(id) : DimSet()) {
      const ValueId group = b.leaf(Opcode::Group, dim);
      const ValueId is_first = b.apply(Opcode::Eq, {group, b.i64(0)});
      kernel[id].operands[kMaskOperand] = b.apply(Opcode::And, {kernel[id].operands[kMaskOperand], is_first});
    }
    b.keep(id);
  });
}

}  // namespace tkw::infer
