#include "compiler/sema/lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "compiler/ir/slice.h"

namespace tkw::sema {
namespace {

/// Whether items may aim a write at different elements, since its subscripts come from a list or from an atomic.
bool is_placed_by_item(const ir::Kernel& kernel, ir::OpId store) {
  std::vector<ir::ValueUse> subscripts;
  for (const ir::ValueId index : ir::indices_of(kernel[store])) subscripts.push_back({store, index});
  return std::ranges::any_of(ir::slice_of(kernel, subscripts), [&](const ir::ValueUse& use) {
    const ir::Op& op = kernel.def(use.value);
    return op.code == ir::Opcode::Atomic || (op.code == ir::Opcode::Load && kernel[op.attributes.param].is_list);
  });
}

}  // namespace

void check_list_parameters(Context& context, const syntax::Kernel& source) {
  for (const syntax::Param& param : source.params) {
    if (!param.is_list) continue;
    if (source.is_program) {
      context.report(Diag::BadParameter, param.name.loc, "a program cannot take a list",
                     "pass it to each kernel from the host");
    } else if (!param.type.dims) {
      context.report(Diag::BadParameter, param.name.loc, "a list holds tensors, not scalars",
                     "a list of one-element tensors has brackets, as in `list f32[]`");
    } else if (!source.invariants.empty()) {
      context.report(Diag::ConflictingConstraint, source.invariants[0].loc,
                     "a kernel with a list cannot be `invariant`, since an item may take the code of a larger one",
                     "call it once for each tensor", {{param.name.loc, "the list is here"}});
      return;
    }
  }
}

void check_shared_writes(Context& context) {
  const ir::Kernel& kernel = context.kernel;
  if (std::ranges::none_of(kernel.params, [](const ir::Param& each) { return each.declared.is_list; })) return;
  ir::walk(kernel, kernel.body, [&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    if (op.code != ir::Opcode::Store || kernel[op.attributes.param].is_list || is_placed_by_item(kernel, id)) return;
    context.report(Diag::WriteRace, op.loc,
                   fmt::format("every item would write the same elements of `{}`, which is no list",
                               kernel[op.attributes.param].name),
                   "make it a list, combine the values with `atomic`, or subscript it by what a list holds");
  });
}

void check_callable(Context& context, const syntax::Kernel& callee, SourceLoc call) {
  if (std::ranges::none_of(callee.params, &syntax::Param::is_list)) return;
  context.fail(Diag::BadParameter, call,
               fmt::format("`{}` takes a list, so a program cannot call it", callee.name.text),
               "call it from the host, or put its work in a `fn` that another kernel calls too");
}

}  // namespace tkw::sema
