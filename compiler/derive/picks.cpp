#include "compiler/derive/picks.h"

#include <algorithm>
#include <array>
#include <vector>

#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"

namespace tkw::derive {
namespace {

/// None of these gives another number for a zero of the other sign, which a sum loses.
constexpr std::array kBlindToSign = {Opcode::Add, Opcode::Sub, Opcode::Mul,  Opcode::Neg,
                                     Opcode::Exp, Opcode::Log, Opcode::Exp2, Opcode::Div};
/// Many sums may share their terms, so this bounds the copies.
constexpr size_t kMostMoved = 8;

/// The one position along `dim` at which `condition` holds, if it says so.
ValueId position_in(const Kernel& graph, ValueId condition, DimId dim) {
  const Op& test = graph.def(condition);
  if (test.code != Opcode::Eq) return {};
  for (const int i : {0, 1}) {
    const Op& side = graph.def(test.operands[i]);
    if (side.code == Opcode::Position && side.attributes.dims[0] == dim &&
        !graph.type(test.operands[1 - i]).dims.contains(dim))
      return test.operands[1 - i];
  }
  return {};
}

/// `term`, then the one operand of it that has `dim`, and so on while there is just one.
std::vector<ValueId> path_from(const Kernel& graph, ValueId term, DimId dim) {
  const auto varies = [&](ValueId value) { return graph.type(value).dims.contains(dim); };
  std::vector<ValueId> path = {term};
  while (path.size() <= kMostMoved) {
    const Op& op = graph.def(path.back());
    if (std::ranges::count(kBlindToSign, op.code) == 0 || std::ranges::count_if(op.operands, varies) != 1 ||
        (op.code == Opcode::Div && varies(op.operands[1])))
      break;
    path.push_back(*std::ranges::find_if(op.operands, varies));
  }
  return path;
}

/// Nothing unless `sum` picks a term, and something can be done after it.
ValueId picked(ir::Builder& b, const Op& sum) {
  const Kernel& graph = b.kernel;
  if (sum.code != Opcode::Reduce || sum.attributes.combiner != Opcode::Add || sum.attributes.dims.size() != 1)
    return {};
  const DimId dim = sum.attributes.dims[0];
  if (!ir::is_whole(graph, dim)) return {};
  const Op& choice = graph.def(sum.operands[0]);
  if (choice.code != Opcode::Select || ir::constant_of(graph, choice.operands[2]) != Number(0.0)) return {};
  const ValueId position = position_in(graph, choice.operands[0], dim);
  const std::vector<ValueId> path = path_from(graph, choice.operands[1], dim);
  if (!position || path.size() == 1) return {};

  const ValueId zero = b.constant(graph.type(sum.result()).element, 0.0);
  ValueId result = b.reduce(Opcode::Add, b.apply(Opcode::Select, {choice.operands[0], path.back(), zero}), {dim});
  for (size_t i = path.size() - 1; i > 0; --i) {
    const Op& op = graph.def(path[i - 1]);
    std::vector<ValueId> operands = op.operands;
    std::ranges::replace(operands, path[i], result);
    result = b.apply(op.code, operands);
  }
  const ValueId is_within = b.apply(Opcode::And, {b.apply(Opcode::Le, {b.i64(0), position}),
                                                  b.apply(Opcode::Lt, {position, b.leaf(Opcode::Extent, dim)})});
  return b.broadcast(b.apply(Opcode::Select, {is_within, result, zero}), graph.type(sum.result()).dims);
}

}  // namespace

void pick_first(Kernel& graph) {
  ir::Rewriter b(graph);
  b.run([&](OpId id) {
    const ValueId result = picked(b, graph[id]);
    result ? b.replace(graph[id].result(), result) : b.keep(id);
  });
  ir::remove_dead_code(graph);
}

}  // namespace tkw::derive
