// Makes wave groups take turns at issuing products, so that one works on its results while the other multiplies.
//
// Requires a producer and two wave groups. Guarantees that a group which holds the turn waits for no other.
//
//     loop { mma; mma; await }      becomes     loop { take_turn; mma; mma; pass_turn; await }

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/products.h"
#include "compiler/ir/aliasing.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// The positions of the first and last products that a step issues before it awaits any.
std::optional<std::pair<size_t, size_t>> issue_span(const Kernel& kernel, const std::vector<OpId>& ops) {
  std::optional<std::pair<size_t, size_t>> span;
  for (size_t i = 0; i < ops.size() && (!span || kernel[ops[i]].code != Opcode::Await); ++i) {
    if (is_async_product(kernel[ops[i]])) span = {span ? span->first : i, i};
  }
  return span;
}

/// A group that holds the turn must not wait for the others, as it would at a barrier or to refill a slot.
bool may_block(const Kernel& kernel, const Op& op) {
  const bool buffer = op.code == Opcode::SharedStore || op.code == Opcode::SharedLoad;
  return buffer || op.code == Opcode::Acquire || !op.regions.empty() ||
         (is_access(op.code) && !is_constant(kernel, op.attributes.param));
}

/// Whether threads work on a product's result within the step, which another group's products could overlap.
bool works_on_results(const Kernel& kernel, const std::vector<OpId>& ops) {
  const auto awaited = [&](ValueId operand) { return kernel.def(operand).code == Opcode::Await; };
  return std::ranges::any_of(ops, [&](OpId id) {
    return kernel[id].code != Opcode::Yield && kernel[id].code != Opcode::Mma &&
           std::ranges::any_of(kernel[id].operands, awaited);
  });
}

}  // namespace

void pingpong(Kernel& kernel, Context& context) {
  const Directive* any = find_directive(kernel, Directive::Kind::Pingpong);
  if (any != nullptr && any->dims.empty()) return;
  const bool groups =
      kernel.team.waves >= 2 * kGroupWaves && kernel.team.producer_waves > 0 && !any_op(kernel, in_tensor_memory);
  bool any_turns = false;
  const Structure structure(kernel);
  for (const OpId id : structure.ops()) {
    const Op& loop = kernel[id];
    if (!groups || loop.code != Opcode::Loop) continue;
    std::vector<OpId>& ops = kernel[loop.regions[0]].ops;
    const bool wanted = any != nullptr ? find_directive(kernel, Directive::Kind::Pingpong, loop) != nullptr
                                       : works_on_results(kernel, ops);
    const auto span = issue_span(kernel, ops);
    if (!wanted || !span || !is_step_loop(loop)) continue;
    const auto shares_tiles = [](const Op& op) { return op.code == Opcode::SharedStore; };
    const auto blocks = [&](OpId inner) { return may_block(kernel, kernel[inner]); };
    if (holds_any(kernel, id, shares_tiles) ||
        std::ranges::any_of(std::span(ops).subspan(span->first, span->second - span->first), blocks)) {
      continue;
    }
    if (any == nullptr && !context.choices.allow("pingpong", {})) return;
    const auto insert = [&](Opcode code, size_t place) {
      ops.insert(ops.begin() + static_cast<std::ptrdiff_t>(place), kernel.ops.add({.code = code, .loc = loop.loc}));
    };
    insert(Opcode::PassTurn, span->second + 1);
    insert(Opcode::TakeTurn, span->first);
    any_turns = true;
  }
  if (any != nullptr && !any_turns) {
    refuse(*any, fmt::format("wave groups cannot take turns in the loop over `{}`", kernel[any->dims[0]].name),
           "that needs a producer, two groups of four waves, `wgmma` in the loop, and no exchange between the groups");
  }
}

}  // namespace tkw::passes
