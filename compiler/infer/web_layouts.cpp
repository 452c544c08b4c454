#include "compiler/infer/web_layouts.h"

#include <algorithm>

#include "compiler/infer/coalescing.h"
#include "compiler/infer/products.h"

namespace tkw::infer {
namespace {

struct Web {
  DimSet dims;
  std::string name;                ///< That a `wave` directive gives one of its values.
  std::vector<OpId> products;      ///< Whose results are in it.
  std::vector<OpId> takers;        ///< The products that take it as A.
  std::vector<OpId> accesses;      ///< To global memory.
  std::vector<ValueId> tiles;      ///< The shared tiles that it is stored to or loaded from.
  std::multimap<int, int> larger;  ///< The webs that it is a projection of, by how often they meet.
  std::vector<int> smaller;
  DimSet reduced;
};

class Chooser {
 public:
  Chooser(const Kernel& kernel, const Context& context, const Structure& structure, const Webs& webs,
          Indexing& indexing)
      : kernel_(kernel), context_(context), structure_(structure), webs_(webs), indexing_(indexing) {}

  std::map<int, Layout> choose() {
    for (const OpId id : structure_.ops()) survey(id);
    std::multimap<std::pair<int, int64_t>, int, std::greater<>> largest_first;
    for (const auto& [id, web] : all_) {
      if (!web.products.empty()) layouts_[id] = accumulator_layout(kernel_, kernel_[most_frequent(web.products)]);
      largest_first.emplace(std::pair(web.dims.size(), volume_of(kernel_, web.dims)), id);
    }
    for (const auto& [size, id] : largest_first) {
      if (!layouts_.contains(id)) layouts_[id] = layout_for(all_[id]);
    }
    return std::move(layouts_);
  }

 private:
  Web& web_of(ValueId value) {
    Web& web = all_[webs_.of(value)];
    web.dims = kernel_.type(value).dims;
    if (find_directive(kernel_, Directive::Kind::Wave, kernel_[value].name) != nullptr) web.name = kernel_[value].name;
    return web;
  }

  void survey(OpId id) {
    const Op& op = kernel_[id];
    for (const Carried& carried : carried_by(kernel_, id)) {
      if (webs_.is_stored(carried.result)) web_of(carried.result);
    }
    if (!needs_threads(kernel_, webs_, op)) return;
    Web& web = all_[webs_.of(id)];
    web.dims = work_dims(kernel_, op);
    if (is_access(op.code)) web.accesses.push_back(id);
    if (op.code == Opcode::Reduce) web.reduced |= web.dims - kernel_.type(op.result()).dims;
    if (op.code == Opcode::Mma) web.products.push_back(id);
    if (op.code == Opcode::Mma && webs_.is_stored(op.operands[0])) web_of(op.operands[0]).takers.push_back(id);
    if (op.code == Opcode::SharedStore) web.tiles.push_back(op.operands[1]);
    if (op.code == Opcode::SharedLoad) web.tiles.push_back(op.operands[0]);
    const auto meet = [&](ValueId value) {
      if (!webs_.is_stored(value) || web_of(value).dims == web.dims) return;
      web_of(value).larger.emplace(-structure_.loop_depth(id), webs_.of(id));
      web.smaller.push_back(webs_.of(value));
    };
    std::ranges::for_each(op.results, meet);
    std::ranges::for_each(local_operands(op), meet);
  }

  OpId most_frequent(std::span<const OpId> ops) const {
    return std::ranges::max(ops, {}, [&](OpId id) { return structure_.loop_depth(id); });
  }

  Layout layout_for(const Web& web) {
    if (web.name.empty()) {
      // Larger webs have their layouts by now.
      if (!web.larger.empty() && web.takers.empty()) return project(layouts_.at(web.larger.begin()->second), web.dims);
      if (!web.takers.empty()) return operand_layout(kernel_, kernel_[most_frequent(web.takers)], Fragment::A);
      // What is made from a product's result stays with its threads.
      for (const int part : web.smaller) {
        if (!layouts_.contains(part)) continue;
        if (std::optional<Layout> extended = complete(layouts_[part], sizes_of(kernel_, web.dims))) return *extended;
      }
    }
    if (!web.accesses.empty()) {
      return coalesced_layout(kernel_, context_.known, indexing_, kernel_[most_frequent(web.accesses)], web.accesses,
                              web.name);
    }
    return layout_from_shared(web);
  }

  Layout layout_from_shared(const Web& web) const {
    std::vector<DimId> order;
    int vector = 4;
    for (const ValueId tile : web.tiles) {
      const std::vector<Factor>& offsets = kernel_[tile].layout[Axis::Offset];
      if (!order.empty() || offsets.empty() || !web.dims.contains(offsets[0].dim)) continue;
      order.push_back(offsets[0].dim);
      vector = kVectorBytes / shared_bytes_of(kernel_.type(tile).element);
    }
    const auto rest = std::ssize(order);
    // What is reduced goes last, so that it stays within threads if it can.
    for (const DimSet dims : {web.reduced, web.dims - web.reduced}) {
      for (const DimId dim : dims) {
        if (rest == 0 || dim != order[0]) order.insert(order.begin() + rest, dim);
      }
    }
    while (vector > 1 && int64_t{vector} * kLanes * kernel_.team.waves > volume_of(kernel_, web.dims)) vector /= 2;
    return spread(kernel_, order, vector, web.name);
  }

  const Kernel& kernel_;
  const Context& context_;
  const Structure& structure_;
  const Webs& webs_;
  Indexing& indexing_;
  std::map<int, Web> all_;
  std::map<int, Layout> layouts_;
};

}  // namespace

std::map<int, Layout> choose_web_layouts(const Kernel& kernel, const Context& context, const Structure& structure,
                                         const Webs& webs, Indexing& indexing) {
  return Chooser(kernel, context, structure, webs, indexing).choose();
}

}  // namespace tkw::infer
