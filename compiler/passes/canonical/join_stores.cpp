// Makes one store of two that aim at the same elements, so that each element is written once.
//
// Requires explicit masks. Guarantees the same contents once both have run. A short branch around such a store
// becomes its mask first.
//
//     store 0, true, %i
//     store %x, %c, %i        becomes     store (select %c, %x, 0), true, %i

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "compiler/analysis/dependences.h"
#include "compiler/analysis/indexing.h"
#include "compiler/ir/branches.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/passes.h"

namespace tkw::passes {
namespace {

/// Work on this many tiles costs less than a store of one.
constexpr int kMostSpeculated = 8;

class StoreJoiner {
 public:
  StoreJoiner(Kernel& kernel, const LaunchFacts& known)
      : kernel_(kernel), structure_(kernel), indexing_(kernel, known) {}

  /// Removes the short branches that alone keep two stores apart.
  bool bring_together() {
    std::set<OpId> branches;
    for (const auto& [first, second] : pairs([&](OpId store) { return structure_.block(outside_branches(store)); })) {
      for (const OpId store : {first, second}) {
        if (structure_.block(first) != structure_.block(second) && outside_branches(store) != store)
          branches.insert(outside_branches(store));
      }
    }
    if (!branches.empty()) remove_branches(kernel_, [&](OpId id) { return branches.contains(id); });
    return !branches.empty();
  }

  bool join_all() {
    std::vector<Pair> all = pairs([&](OpId store) { return structure_.block(store); });
    std::erase_if(all, [&](const Pair& pair) { return !can_wait(pair.first, pair.second); });
    for (const auto& [first, second] : all) join(first, second);
    return !all.empty();
  }

 private:
  using Pair = std::pair<OpId, OpId>;

  /// The writes that follow each other in a block, among those to their tensor, and are stores to the same elements.
  template <typename BlockOf>
  std::vector<Pair> pairs(const BlockOf& block_of) {
    std::map<std::pair<BlockId, ParamId>, OpId> latest;
    std::vector<Pair> found;
    for (const OpId id : structure_.global_writes()) {
      const OpId before = std::exchange(latest[{block_of(id), kernel_[id].attributes.param}], id);
      if (before && have_same_target(kernel_[before], kernel_[id])) found.emplace_back(before, id);
    }
    return found;
  }

  /// The outermost of the short branches right around `op`, or else itself.
  OpId outside_branches(OpId op) {
    while (structure_.parent(op) && is_short_branch(structure_.parent(op))) op = structure_.parent(op);
    return op;
  }

  bool is_short_branch(OpId id) {
    if (kernel_[id].code != Opcode::If) return false;
    const auto [entry, is_new] = short_branches_.try_emplace(id);
    int tiles = 0;
    const auto is_too_much = [&](const Op& op) {
      if (op.code == Opcode::Store || op.code == Opcode::If || op.code == Opcode::Yield || is_leaf(op.code))
        return false;
      if (!is_elementwise(op.code) || has_trait(op.code, kCostly)) return true;
      const Type type = kernel_.type(op.result());
      return is_float(type.element) && !type.is_scalar() && ++tiles > kMostSpeculated;
    };
    if (is_new) entry->second = !holds_any(kernel_, id, is_too_much);
    return entry->second;
  }

  bool have_same_target(const Op& first, const Op& second) {
    const auto value = [&](ValueId index) { return indexing_.modular(index); };
    return first.code == Opcode::Store && second.code == Opcode::Store &&
           span_of(kernel_, first) == span_of(kernel_, second) &&
           std::ranges::equal(indices_of(first), indices_of(second), {}, value, value) && has_own_places(first);
  }

  /// Each element of the tile must have its own place, or one that only the first store writes could land last. An
  /// index tells coordinates apart if they are the digits of a number, each worth more than those below it can be.
  bool has_own_places(const Op& store) {
    constexpr int64_t kLargestSlope = int64_t{1} << 32;
    DimSet told_apart;
    for (const ValueId index : indices_of(store)) {
      std::multimap<int64_t, DimId> digits;
      bool is_number = true;
      for (const auto& [dim, slope] : indexing_.linear(index).value_or(Linear()).coefficients) {
        is_number = is_number && slope >= -kLargestSlope && slope <= kLargestSlope;
        if (is_number && slope != 0) digits.emplace(std::abs(slope), dim);
      }
      int64_t most = 0;
      DimSet dims;
      for (const auto& [worth, dim] : digits) {
        is_number = is_number && worth > most;
        most += worth * (kernel_[dim].size - 1);
        dims.insert(dim);
      }
      if (is_number) told_apart |= dims;
    }
    return told_apart == span_of(kernel_, store);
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
  std::map<OpId, bool> short_branches_;
};

}  // namespace

void join_stores(Kernel& kernel, Context& context) {
  if (StoreJoiner(kernel, context.known).bring_together()) simplify(kernel, context);
  if (StoreJoiner(kernel, context.known).join_all()) simplify(kernel, context);
}

}  // namespace tkw::passes
