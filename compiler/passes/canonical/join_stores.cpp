// Makes one store of two that aim at the same elements, so that each element is written once.
//
// Requires explicit masks, and equal indices to be one value. Guarantees the same contents once both have run.
//
//     store 0, true, %i
//     store %x, %c, %i        becomes     store (select %c, %x, 0), true, %i

#include <algorithm>
#include <map>

#include "compiler/analysis/dependences.h"
#include "compiler/analysis/indexing.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

class StoreJoiner {
 public:
  StoreJoiner(Kernel& kernel, const LaunchFacts& known)
      : kernel_(kernel), structure_(kernel), indexing_(kernel, known) {}

  bool run() {
    std::map<std::pair<BlockId, ParamId>, OpId> latest;
    std::vector<std::pair<OpId, OpId>> pairs;
    for (const OpId id : structure_.global_writes()) {
      const OpId before = std::exchange(latest[{structure_.block(id), kernel_[id].attributes.param}], id);
      if (before && have_same_target(kernel_[before], kernel_[id]) && can_wait(before, id))
        pairs.emplace_back(before, id);
    }
    for (const auto& [first, second] : pairs) join(first, second);
    return !pairs.empty();
  }

 private:
  /// Each element of the tile must have its own place, or one that only the first store writes could land last.
  bool have_same_target(const Op& first, const Op& second) {
    if (first.code != Opcode::Store || second.code != Opcode::Store ||
        span_of(kernel_, first) != span_of(kernel_, second) ||
        !std::ranges::equal(indices_of(first), indices_of(second)))
      return false;
    DimSet kept_apart;
    for (const ValueId index : indices_of(first)) {
      const Expr part = indexing_.tile_part(indexing_.exact(index));
      for (const DimId dim : part.terms().size() == 1 ? indexing_.dims_of(part) : DimSet()) {
        if (part.coefficient_of(Indexing::variable_of(dim)).value_or(0) != 0) kept_apart.insert(dim);
      }
    }
    return kept_apart == span_of(kernel_, first);
  }

  /// Nothing between them may need the first store, nor should its tile take registers throughout a loop.
  bool can_wait(OpId first, OpId second) {
    const BlockId block = structure_.block(first);
    const DependenceGraph& graph = graphs_.try_emplace(block, kernel_, structure_, block).first->second;
    const auto is_between = [&](const Dependence& each) {
      return each.steps == 0 && structure_.position(each.to) < structure_.position(second);
    };
    const auto between =
        std::span(structure_.ops()).first(structure_.position(second)).subspan(structure_.position(first));
    return std::ranges::none_of(graph.out_of(first), is_between) &&
           (kernel_.type(kernel_[first].operands[kDataOperand]).is_scalar() ||
            std::ranges::none_of(between, [&](OpId id) { return is_loop(kernel_[id].code); }));
  }

  void join(OpId first, OpId second) {
    const std::vector<ValueId>& earlier = kernel_[first].operands;
    std::vector<ValueId>& later = kernel_[second].operands;
    const std::vector<ValueId> of_first = conjuncts_of(kernel_, earlier[kMaskOperand]);
    const std::vector<ValueId> of_second = conjuncts_of(kernel_, later[kMaskOperand]);
    Builder b(kernel_, kernel_.body);
    b.loc = kernel_[second].loc;
    // Those of `conjuncts` that both masks have, or else the others.
    const auto part = [&](const std::vector<ValueId>& conjuncts, bool is_common) {
      ValueId all = b.boolean(true);
      for (const ValueId each : conjuncts) {
        if ((std::ranges::count(of_first, each) > 0 && std::ranges::count(of_second, each) > 0) == is_common)
          all = b.apply(Opcode::And, {all, each});
      }
      return all;
    };
    insert_before(b, structure_, second, [&] {
      const ValueId overwrites = part(of_second, false);
      const ValueId either = b.apply(Opcode::Or, {part(of_first, false), overwrites});
      later[kDataOperand] = b.apply(Opcode::Select, {overwrites, later[kDataOperand], earlier[kDataOperand]});
      later[kMaskOperand] = b.apply(Opcode::And, {part(of_first, true), either});
    });
    std::erase(kernel_[structure_.block(first)].ops, first);
  }

  Kernel& kernel_;
  Structure structure_;
  Indexing indexing_;
  std::map<BlockId, DependenceGraph> graphs_;
};

}  // namespace

void join_stores(Kernel& kernel, Context& context) {
  if (StoreJoiner(kernel, context.known).run()) simplify(kernel, context);
}

}  // namespace tkw::passes
