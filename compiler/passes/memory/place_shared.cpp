// Gives a home in shared memory to the tiles that need one, as shared_placement.h has planned.
//
// Requires instructions and padding. Guarantees that a load goes straight there wherever it can be issued ahead of
// time.
//
//     %a = load param(a)          becomes     %a in shared = buffer
//     %acc = mma %a, …                        copy_in %a param(a) method(tma)
//                                             %acc = mma %a, …

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/products.h"
#include "compiler/analysis/shared_tiles.h"
#include "compiler/ir/dead_code.h"
#include "compiler/ir/rewriter.h"
#include "compiler/passes/memory/shared_placement.h"
#include "compiler/passes/memory/tma.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/remarks.h"

namespace tkw::passes {
namespace {

class Stager {
 public:
  Stager(Kernel& kernel, Context& context)
      : kernel_(kernel), context_(context), planner_(kernel, context), b_(kernel, kernel.body) {}

  void run(SharedCopies (SharedPlacement::*plan)()) {
    const SharedCopies all = (planner_.*plan)();
    // Every copy is made from the kernel as it was, before any use is redirected.
    std::map<ValueId, Copies> copies;
    for (const auto& entry : all) {
      insert_after(b_, planner_.structure, entry.first,
                   [&] { copies[entry.first] = make_copies(entry.first, entry.second); });
    }
    for (const auto& [value, shared_copies] : all) redirect_uses(value, shared_copies, copies[value]);
    remove_dead_code(kernel_);
  }

 private:
  struct Copies {
    std::vector<ValueId> tiles;
    ValueId reloaded;  ///< What threads use instead of the value, if they should not have it first.
  };

  Transfer choose_transfer(const Op& copy, const Layout& shared, const Directive* asked) {
    const std::string& name = kernel_[copy.attributes.param].name;
    // Without products, TMA does not repay the descriptor that each launch has to build.
    const bool has_products =
        std::ranges::any_of(planner_.structure.ops(), [&](OpId id) { return on_tensor_cores(kernel_[id]); });
    const bool in_vectors = find_directive(kernel_, Directive::Kind::Vector, name) != nullptr;
    if (asked != nullptr ? asked->word == "tma" : has_products && !in_vectors) {
      const TmaFit fit = fit_tma(kernel_, context_, planner_.indexing, copy, shared);
      if (fit.transfer) return *fit.transfer;
      if (asked != nullptr) refuse(*asked, fmt::format("TMA cannot load `{}`: {}", name, fit.obstacle.cause));
      remark_no_tma(kernel_, context_, copy, fit.obstacle);
    }
    if (asked != nullptr && asked->word == "load") return {};
    const DimId row = shared[Axis::Offset].empty() ? DimId() : shared[Axis::Offset][0].dim;
    if (planner_.allows_cp_async(copy, row)) return {.method = Transfer::Method::CpAsync};
    if (asked != nullptr) {
      refuse(*asked,
             fmt::format("`cp.async` cannot load `{}`: it moves at least 4 aligned bytes, and fills with 0", name));
    }
    remark_no_cp_async(kernel_, context_, copy);
    return {};
  }

  ValueId copy_in(ValueId value, const PlainLoad& plain, const Layout& layout) {
    const Op& load = kernel_[plain.load];
    // The copy gets index tiles of its own, since other threads may compute them.
    Cloner cloner(b_);
    const auto own = [&](ValueId operand) {
      return cloner.clone_slice(operand, [&](ValueId part) { return !kernel_.type(part).is_scalar(); });
    };
    std::vector<ValueId> operands;
    for (const ValueId operand : load.operands) operands.push_back(own(operand));
    for (const ValueId mask : plain.masks)
      operands[kMaskOperand] = b_.apply(Opcode::And, {operands[kMaskOperand], own(mask)});
    const ValueId tile = new_shared_tile(b_, kernel_.type(value), layout, describe(kernel_, load.result()));
    operands.push_back(tile);
    Op& copy = kernel_[b_.add(Opcode::CopyIn, std::move(operands), {}, load.attributes)];
    copy.attributes.transfer = choose_transfer(copy, layout, planner_.directive(Directive::Kind::Copy, value));
    return tile;
  }

  Copies make_copies(ValueId value, const std::vector<SharedCopy>& shared_copies) {
    const std::optional<PlainLoad> plain = planner_.direct_load(value);
    const Directive* asked = planner_.directive(Directive::Kind::Copy, value);
    if (asked != nullptr && asked->word != "load" && !plain) {
      refuse(*asked, fmt::format("`{}` cannot be loaded ahead of time", asked->names[0]),
             "that needs subscripts that depend on nothing the kernel computes or writes, and 4-bit elements in "
             "aligned words");
    }
    if (!plain) remark_staged(kernel_, context_, value);
    Copies copies;
    for (const SharedCopy& shared_copy : shared_copies) {
      const auto& [order, run, uses] = shared_copy;
      const bool has_scales =
          std::ranges::any_of(uses, [&](Use use) { return !block_scales_of(kernel_[use.op]).empty(); });
      const Layout layout = plain || has_scales ? planner_.copied_layout(value, order, run)
                                                : panel_layout(kernel_, kernel_.type(value), order, run);
      copies.tiles.push_back(plain ? copy_in(value, *plain, layout) : store_shared(b_, value, {}, layout));
    }
    if (plain || shared_copies[0].uses.empty()) {
      copies.reloaded = b_.value(Opcode::SharedLoad, {copies.tiles[0]}, kernel_.type(value));
      kernel_[copies.reloaded].name = kernel_[value].name;
    }
    return copies;
  }

  void redirect_uses(ValueId value, const std::vector<SharedCopy>& shared_copies, const Copies& copies) {
    for (size_t i = 0; i < shared_copies.size(); ++i) {
      for (const Use use : shared_copies[i].uses) {
        Op& op = kernel_[use.op];
        op.operands[use.operand] = copies.tiles[i];
        if (op.code != Opcode::Gather) continue;
        op.code = Opcode::SharedLoad;
        op.operands.erase(op.operands.begin() + 1);
      }
    }
    if (!copies.reloaded) return;
    for (const OpId user : planner_.structure.users(value))
      std::ranges::replace(kernel_[user].operands, value, copies.reloaded);
  }

  Kernel& kernel_;
  Context& context_;
  SharedPlacement planner_;
  Builder b_;
};

}  // namespace

void place_shared(Kernel& kernel, Context& context) {
  Stager(kernel, context).run(&SharedPlacement::needed);
  Stager(kernel, context).run(&SharedPlacement::wanted);
}

}  // namespace tkw::passes
