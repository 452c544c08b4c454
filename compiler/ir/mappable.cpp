#include "compiler/ir/mappable.h"

#include <algorithm>

namespace tkw::ir {

bool has_whole_rows_if_mappable(const Kernel& kernel, ParamId tensor) {
  if (kernel[tensor].access == Access::In || kernel[tensor].dims.size() < 2) return false;
  bool has_products = false;
  walk(kernel, kernel.body, [&](OpId id) { has_products = has_products || kernel[id].code == Opcode::Mma; });
  return has_products || std::ranges::any_of(kernel.schedule, [&](const Directive& directive) {
           return directive.kind == Directive::Kind::Copy && directive.names[0] == kernel[tensor].name;
         });
}

}  // namespace tkw::ir
