#include "compiler/sema/races.h"

#include "compiler/ir/variation.h"
#include "compiler/sema/formulas.h"

namespace tkw::sema {
namespace {

DimSet split_by_symbols(const ir::Kernel& kernel) {
  DimSet tuned;
  for (const DimId id : kernel.grid) {
    const std::optional<Formula>& cut = kernel[id].split_by ? kernel[id].split_by : kernel[id].split_into;
    if (cut && mentions(*cut, Formula::Kind::Symbol)) tuned.insert(id);
  }
  return tuned;
}

void check_write(Context& context, const ir::Variations& variations, const ir::Variations::Write& write) {
  const ir::Kernel& kernel = context.kernel;
  const ir::Op& store = kernel[write.store];
  const std::string& tensor = kernel[store.attributes.param].name;

  ir::Variation all = variations.of(store.operands);
  all.join(write.condition);
  if (const DimSet partial = all.partial - variations.of(indices_of(store)).groups; !partial.empty()) {
    const std::string& dim = kernel[*partial.begin()].name;
    return context.report(
        Diag::TunedReduction, all.reduction,
        fmt::format("workgroups split `{}` by a `tune` symbol, so the tuner would pick this result", dim),
        fmt::format("step through it with `tile {0}` and `for {0}`, or combine the parts with `atomic`, "
                    "or subscript the write with `group({0})`",
                    dim),
        {{store.loc, fmt::format("it is written to `{}` here", tensor)}});
  }
  const DimSet differing = write.shared & variations.of(store.operands[ir::kDataOperand]).varies;
  const bool differs = !differing.empty();
  if (write.shared.empty() || (!differs && !variations.read().contains(store.attributes.param))) return;
  const std::string& dim = kernel[*(differs ? differing : write.shared).begin()].name;
  context.report(Diag::WriteRace, store.loc,
                 fmt::format("workgroups along `{}` would race: they write {} elements of `{}`{}", dim,
                             differs ? "different values to the same" : "the same", tensor,
                             differs ? "" : ", which the kernel also reads"),
                 fmt::format("use `atomic`, subscript the target with `group({0})`, or add `if group({0}) == 0`", dim));
}

}  // namespace

void check_writes(Context& context) {
  const ir::Variations variations(context.kernel, split_by_symbols(context.kernel));
  for (const ir::Variations::Write& write : variations.writes()) check_write(context, variations, write);
}

}  // namespace tkw::sema
