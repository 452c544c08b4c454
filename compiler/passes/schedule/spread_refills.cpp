// Spreads the copies that refill a ring among the slices of a product, whose instructions then hide them.
//
// Requires steps without branches. Guarantees that nothing passes what depends on it.
//
//     acquire; copy_in %a; copy_in %b; commit; mma; mma; mma
//     becomes     acquire; copy_in %a; mma; copy_in %b; mma; commit; mma

#include <algorithm>

#include "compiler/analysis/dependences.h"
#include "compiler/passes/passes.h"
#include "compiler/support/arithmetic.h"

namespace tkw::passes {
namespace {

void spread_in(Kernel& kernel, const Structure& structure, BlockId block) {
  std::vector<OpId>& ops = kernel[block].ops;
  const DependenceGraph graph(kernel, structure, block);
  std::vector<OpId> order;
  std::vector<OpId> held;  // The latest first.
  const auto let_go = [&](int64_t count) {
    order.insert(order.end(), held.rbegin(), held.rbegin() + count);
    held.resize(held.size() - count);
  };
  int64_t products = std::ranges::count(ops, Opcode::Mma, [&](OpId id) { return kernel[id].code; });
  for (const OpId id : ops) {
    const Opcode code = kernel[id].code;
    if (code == Opcode::CopyIn || code == Opcode::Commit) {
      held.insert(held.begin(), id);
      continue;
    }
    const auto is_held = [&](const Dependence& each) {
      return each.steps == 0 && std::ranges::count(held, each.from) > 0;
    };
    if (code == Opcode::Yield || std::ranges::any_of(graph.into(id), is_held)) let_go(std::ssize(held));
    if (code == Opcode::Mma) let_go(ceil_div(std::ssize(held), products--));
    order.push_back(id);
  }
  ops = std::move(order);
}

}  // namespace

void spread_refills(Kernel& kernel, Context& /*context*/) {
  const Structure structure(kernel);
  std::set<BlockId> blocks;
  for (const OpId id : structure.ops()) {
    if (kernel[id].code == Opcode::Fragments) blocks.insert(structure.block(id));
  }
  for (const BlockId block : blocks) spread_in(kernel, structure, block);
}

}  // namespace tkw::passes
