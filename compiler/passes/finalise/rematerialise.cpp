// Where tiles leave few registers, works out again for each workgroup what a persistent block would hold throughout.
//
// Requires that nothing hoists afterwards. Guarantees the same values.
//
//     %last = sub %extent, 64; loop { use %last }       becomes     loop { %last = sub %extent, 64; use %last }

#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/distribute/team.h"
#include "compiler/passes/finalise/registers.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {

void rematerialise(Kernel& kernel, Context& context) {
  const OpId loop = workgroup_loop(kernel);
  if (!loop || !has_scarce_registers(kernel, context)) return;
  const Structure structure(kernel);
  const auto is_hoisted = [&](ValueId value) {
    const Opcode code = kernel.def(value).code;
    return is_elementwise(code) && code != Opcode::Ptx && kernel.type(value).is_scalar() &&
           !structure.defined_inside(value, loop);
  };
  const BlockId body = kernel[loop].regions[0];
  std::vector<OpId> ops;
  walk(kernel, body, [&](OpId id) { ops.push_back(id); });
  Builder builder(kernel, body);
  insert_before(builder, structure, ops.front(), [&] {
    Cloner cloner(builder);
    for (const OpId id : ops) {
      for (ValueId& operand : kernel[id].operands) operand = cloner.clone_slice(operand, is_hoisted);
    }
  });
  remove_dead_code(kernel);
}

}  // namespace tkw::passes
