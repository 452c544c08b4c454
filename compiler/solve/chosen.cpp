#include "compiler/solve/chosen.h"

#include <algorithm>

namespace tkw::solve {

Pins take_choices(ir::Kernel& kernel, const Target& target, Pins given) {
  const auto chooses = [](const ir::Directive& directive) { return directive.kind == ir::Directive::Kind::Choose; };
  for (auto directive = kernel.schedule.rbegin(); directive != kernel.schedule.rend(); ++directive) {
    if (!chooses(*directive) || (!directive->target.empty() && directive->target != target.name)) continue;
    const int64_t value = directive->amount.value_or(Formula()).as_integer().value_or(0);
    const auto symbol = std::ranges::find(kernel.symbols, directive->word, &ir::Symbol::name);
    if (symbol == kernel.symbols.end()) {
      given.emplace(directive->word, value);
    } else if (symbol->domain.size() > 1) {
      symbol->domain = {value};
    }
  }
  std::erase_if(kernel.schedule, chooses);
  return given;
}

}  // namespace tkw::solve
