// Issues named values in the order that the schedule gives.
//
// Requires pipelined loops. Guarantees that order, or a refusal that says what prevents it.
//
//     %acc = mma …; %s = mma …      becomes, for `order s, acc;`      %s = mma …; %acc = mma …

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/dependences.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Moves the operation at `from`, with what depends on it, to just after the one at `to`. Returns whether it could.
bool sink(Kernel& kernel, BlockId block, std::ptrdiff_t from, std::ptrdiff_t to) {
  std::vector<OpId>& ops = kernel[block].ops;
  const Structure structure(kernel);
  const std::set<OpId> moved = DependenceGraph(kernel, structure, block).with_dependents({&ops[from], 1});
  if (moved.contains(ops[to])) return false;
  move_first({ops.begin() + from, ops.begin() + to + 1}, [&](OpId id) { return !moved.contains(id); });
  return true;
}

bool defines(const Kernel& kernel, const Op& op, const std::string& name) {
  return op.results.size() == 1 && kernel[op.result()].name == name;
}

void apply_order(Kernel& kernel, const Directive& directive, BlockId block) {
  std::vector<OpId>& ops = kernel[block].ops;
  // A name is issued by the first operation that defines it.
  const auto place_of = [&](const std::string& name) {
    return std::ranges::find_if(ops, [&](OpId id) { return defines(kernel, kernel[id], name); }) - ops.begin();
  };
  // What stands before and after a pipelined loop belongs to different steps.
  const auto holds_the_steps = [&](OpId loop) {
    return is_loop(kernel[loop].code) && std::ranges::all_of(directive.names, [&](const std::string& name) {
             return place_of(name) == std::ssize(ops) || holds_any(kernel, loop, [&](const Op& op) {
                      return op.regions.empty() && defines(kernel, op, name);
                    });
           });
  };
  if (std::ranges::any_of(ops, holds_the_steps)) return;
  const std::string* previous = nullptr;
  for (const std::string& name : directive.names) {
    if (place_of(name) == std::ssize(ops)) continue;
    if (previous != nullptr && place_of(name) < place_of(*previous) &&
        !sink(kernel, block, place_of(name), place_of(*previous))) {
      refuse(directive, fmt::format("`{}` cannot be issued before `{}`", *previous, name),
             "it depends on it, or the two access the same memory");
    }
    previous = &name;
  }
}

}  // namespace

void order(Kernel& kernel, Context& /*context*/) {
  for (const Directive& directive : kernel.schedule) {
    if (directive.kind != Directive::Kind::Order) continue;
    std::vector<BlockId> blocks = {kernel.body};
    walk(kernel, kernel.body,
         [&](OpId id) { blocks.insert(blocks.end(), kernel[id].regions.begin(), kernel[id].regions.end()); });
    for (const BlockId block : blocks) apply_order(kernel, directive, block);
  }
}

}  // namespace tkw::passes
