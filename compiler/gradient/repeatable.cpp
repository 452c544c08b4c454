#include "compiler/gradient/repeatable.h"

#include <map>
#include <set>
#include <utility>

#include "compiler/gradient/aliases.h"
#include "compiler/gradient/calls.h"
#include "compiler/gradient/preparation.h"
#include "compiler/gradient/workgroups.h"
#include "compiler/ir/aliasing.h"
#include "compiler/ir/structure.h"

namespace tkw::gradient {
namespace {

using namespace program;

class Settler {
 public:
  explicit Settler(source::Unit& unit) : unit_(unit) {}

  Callee operator()(Callee source) {
    if (!known_.contains(source)) {
      const Callee settled = source.is_program() ? of_program(source) : of_kernel(source);
      known_[source] = settled;
    }
    return known_.at(source);
  }

 private:
  Callee of_kernel(Callee source) {
    const std::set<ir::SymbolId> symbols = symbols_that_show(unit_.kernels[source.index]);
    const bool has_order = ir::any_op(unit_.kernels[source.index], ir::is_ordering);
    if (symbols.empty() && !has_order) return source;
    Kernel kernel = unit_.kernels[source.index];
    for (const ir::SymbolId symbol : symbols) kernel.symbols[symbol].domain.resize(1);
    return add_to(unit_, has_order ? maths_of(kernel) : std::move(kernel));
  }

  Callee of_program(Callee source) {
    if (Block body = unit_.programs[source.index].body; !settle(body)) return source;
    // A kernel that now has subscripts cannot take one view twice.
    Definition program = without_aliases(unit_, source.index);
    settle(program.body);
    return add_to(unit_, std::move(program));
  }

  /// Gives whether any call has changed.
  bool settle(Block& block) {
    bool has_changed = false;
    for (Statement& statement : block) {
      if (auto* call = std::get_if<Call>(&statement.node); call != nullptr && !is_fill(*call)) {
        const int settled = (*this)(callee_of(*call)).index;
        has_changed |= std::exchange(call->callee, settled) != settled;
      }
      if (auto* loop = std::get_if<Loop>(&statement.node)) has_changed |= settle(loop->body);
      if (auto* branch = std::get_if<Branch>(&statement.node)) {
        has_changed |= settle(branch->then);
        has_changed |= settle(branch->otherwise);
      }
    }
    return has_changed;
  }

  source::Unit& unit_;
  std::map<Callee, Callee> known_;
};

}  // namespace

Callee repeatable(source::Unit& unit, Callee source) { return Settler(unit)(source); }

Callee renamed(source::Unit& unit, Callee callee, const std::string& suffix) {
  if (callee.is_program()) {
    Definition program = unit.programs[callee.index];
    program.signature.name += suffix;
    return add_to(unit, std::move(program));
  }
  Kernel kernel = unit.kernels[callee.index];
  kernel.name += suffix;
  return add_to(unit, std::move(kernel));
}

}  // namespace tkw::gradient
