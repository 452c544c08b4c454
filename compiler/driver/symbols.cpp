#include "compiler/driver/symbols.h"

#include "compiler/ir/symbols.h"
#include "compiler/solve/symbols.h"

namespace tkw {

void pin_visible_symbols(ir::Kernel& kernel) {
  std::vector<ir::SymbolId> visible;
  for (const ir::Dim& dim : kernel.dims) {
    if (dim.extent) solve::collect_symbols(*dim.extent, visible);
  }
  for (const ir::Condition& assumption : kernel.assumptions) solve::collect_symbols(assumption.formula, visible);
  if (visible.empty()) return;
  // If no combination will do, the solver is the one to say so.
  const std::vector<int64_t> values = solve::first_symbols(kernel).value_or(ir::first_of_each(kernel));
  for (const ir::SymbolId symbol : visible) kernel.symbols[symbol].domain = {values[symbol.index]};
}

Signature pinned_signature(const ir::Kernel& kernel) { return ir::signature_of(kernel, ir::first_of_each(kernel)); }

}  // namespace tkw
