#include "compiler/gradient/invariance.h"

#include <algorithm>
#include <set>

namespace tkw::gradient {
namespace {

using source::Callee;

void add_with_callees(const source::Unit& unit, Callee callee, std::set<Callee>& all) {
  if (!all.insert(callee).second || !callee.is_program()) return;
  walk_calls(unit.programs[callee.index].body, [&](const program::Call& call) {
    if (!source::is_fill(call)) add_with_callees(unit, source::callee_of(call), all);
  });
}

bool is_accepted(const ir::Kernel& kernel) {
  Diagnostics diagnostics;
  sema::check({.path = "<forward>", .text = source::print({{kernel}})}, diagnostics);
  return !diagnostics.has_errors();
}

}  // namespace

void settle_invariance(source::Unit& unit, std::optional<Callee> forward) {
  std::set<Callee> promising;
  if (forward) add_with_callees(unit, *forward, promising);
  for (int index = 0; index < std::ssize(unit.kernels); ++index) {
    ir::Kernel& kernel = unit.kernels[index];
    if (std::ranges::none_of(kernel.dims, &ir::Dim::invariant)) continue;
    if (promising.contains({.index = index}) && is_accepted(kernel)) continue;
    for (ir::Dim& dim : kernel.dims) dim.invariant = false;
  }
}

}  // namespace tkw::gradient
