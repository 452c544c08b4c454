#include "compiler/ir/symbols.h"

namespace tkw::ir {

std::vector<int64_t> first_of_each(const Kernel& kernel) {
  std::vector<int64_t> values;
  for (const Symbol& symbol : kernel.symbols) values.push_back(symbol.domain.front());
  return values;
}

Formula with_first_symbols(const Kernel& kernel, const Formula& formula) {
  return substitute(formula, [&](const Formula& leaf) -> std::optional<Formula> {
    if (leaf.kind != Formula::Kind::Symbol) return std::nullopt;
    return Formula::integer(kernel.symbols[SymbolId(leaf.index)].domain.front());
  });
}

}  // namespace tkw::ir
