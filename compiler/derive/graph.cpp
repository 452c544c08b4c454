#include "compiler/derive/graph.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "compiler/derive/picks.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/branches.h"
#include "compiler/ir/rewriter.h"
#include "compiler/ir/structure.h"
#include "compiler/passes/canonical/products.h"

namespace tkw::derive {
namespace {

/// Each mention of a tensor is a load of its own, whereas the algebra must see that `x - amax(x, N)` has one `x`.
void merge_repeats(Kernel& kernel) {
  std::map<ir::ParamId, int64_t> versions;  // How many writes so far may have changed each tensor.
  const auto key_of = [&](const Op& op) {
    const ir::Attributes& said = op.attributes;
    const int64_t bits = std::visit([](auto number) { return std::bit_cast<int64_t>(number); }, said.number);
    return std::tuple(op.code, op.operands, kernel.type(op.result()), said.dims, said.param, said.symbol, said.combiner,
                      said.reversed, said.text, said.assembly, said.function,
                      op.code == Opcode::Load ? versions[said.param] : bits);
  };
  std::map<decltype(key_of(Op())), OpId> seen;
  ir::Rewriter b(kernel);
  b.run([&](OpId id) {
    const Op& op = kernel[id];
    if (ir::writes_global(op.code)) {
      for (const ir::ParamId other : kernel.params.ids())
        versions[other] += ir::may_alias(kernel, op.attributes.param, other) ? 1 : 0;
    }
    const OpId first = op.results.empty() ? id : seen.try_emplace(key_of(op), id).first->second;
    first == id ? b.keep(id) : b.replace_results(id, kernel[first].results);
  });
}

const char* why_in_one_workgroup(const Op& op) {
  switch (op.code) {
    case Opcode::While: return "it has a `while`";
    case Opcode::Print: return "it prints whole tiles";
    case Opcode::Group: return "it asks for the number of its workgroup";
    case Opcode::Ragged: return "it has a ragged dimension";
    default: return ir::is_ordering(op) ? "it uses the result of an `atomic`" : nullptr;
  }
}

}  // namespace

bool is_unconstrained(const Kernel& kernel) {
  const auto is_cut = [](const ir::Dim& dim) { return dim.split || dim.stepped || dim.wave_by || dim.derived_step; };
  return kernel.progress.after.empty() && std::ranges::none_of(kernel.dims, is_cut) && kernel.symbols.size() == 0 &&
         kernel.requirements.empty() && kernel.schedule.empty();
}

bool is_partly_constrained(const Kernel& kernel) {
  if (!kernel.progress.after.empty() || is_unconstrained(kernel) || ir::any_op(kernel, ir::is(Opcode::For)))
    return false;
  bool has_free_dim = false;
  for (const DimId dim : ir::tile_dims(kernel)) {
    if (kernel[kernel.original(dim)].derived_step) return true;
    has_free_dim = has_free_dim || ir::is_whole(kernel, dim);
  }
  return has_free_dim && kernel.schedule.empty();
}

std::optional<Note> obstacle_in(const Kernel& kernel, bool is_for_gradient) {
  std::optional<Note> obstacle;
  ir::walk(kernel, kernel.body, [&](OpId id) {
    if (is_for_gradient && (kernel[id].code == Opcode::Ragged || ir::is_ordering(kernel[id]))) return;
    const char* reason = why_in_one_workgroup(kernel[id]);
    if (reason != nullptr && !obstacle) obstacle = Note{kernel[id].loc, reason};
  });
  return obstacle;
}

Kernel graph_of(Kernel kernel) {
  ir::remove_branches(kernel);
  merge_repeats(kernel);
  pick_first(kernel);
  passes::find_products(kernel);
  return kernel;
}

}  // namespace tkw::derive
