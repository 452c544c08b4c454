#include "compiler/parallel/batching.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/derive/lift.h"
#include "compiler/gradient/calls.h"
#include "compiler/ir/rewriter.h"
#include "compiler/parallel/variants.h"
#include "compiler/source/words.h"
#include "runtime/module/error.h"
#include "runtime/module/validate.h"

namespace tkw::parallel {
namespace {

using namespace program;

constexpr const char* kBatchName = "BATCH";

void check_room(size_t rank, const std::string& tensor) {
  if (rank >= kMaxRank) throw Error(fmt::format("'{}' has no room for the dimension of a batch", tensor));
}

/// Gives whether it did.
bool add_batch(Parameter& parameter, int batch, bool is_named) {
  if (!is_named && parameter.access == Access::In) return false;
  if (!parameter.is_tensor) throw Error(fmt::format("'{}' is a scalar, so it cannot have a batch", parameter.name));
  check_room(parameter.dims.size(), parameter.name);
  parameter.dims.insert(parameter.dims.begin(), batch);
  return true;
}

void add_batch(View& view, const Formula& extent, const std::string& name) {
  for (ViewStep& step : view.steps) {
    if (auto* split = std::get_if<Split>(&step)) ++split->axis;
    if (auto* join = std::get_if<Join>(&step)) ++join->axis;
    auto* reindex = std::get_if<Reindex>(&step);
    if (reindex == nullptr) continue;
    for (Reindex::Source& source : reindex->sources) {
      for (Reindex::Term& term : source.terms) ++term.axis;
    }
    reindex->extents.insert(reindex->extents.begin(), extent);
    reindex->sources.insert(reindex->sources.begin(), {name, Formula::integer(0), {{0, Formula::integer(1)}}});
  }
}

class Batcher final : public Variants {
 public:
  using Variants::Variants;

 protected:
  void change(ir::Kernel& kernel, const Parameters& named) override {
    if (kernel.dims.size() >= ir::kMaxDeclaredDims)
      throw Error(fmt::format("{} has no room for the dimension of a batch", kernel.name));
    const bool is_maths = derive::is_unconstrained(kernel);
    source::Names names;
    for (const ir::Param& param : kernel.params) names.take(param.declared.name);
    for (const ir::Dim& dim : kernel.dims) names.take(dim.name);
    const bool is_invariant = std::ranges::any_of(kernel.dims, &ir::Dim::invariant);
    const DimId batch =
        kernel.dims.add({.name = names.fresh(kBatchName), .loc = kernel.loc, .split = true, .invariant = is_invariant});
    kernel.grid.push_back(batch);

    std::set<ir::ParamId> batched;
    for (const ir::ParamId id : kernel.params.ids()) {
      if (add_batch(kernel.params[id].declared, batch.index, named.contains(id.index))) batched.insert(id);
    }
    ir::Rewriter b(kernel);
    b.run([&](ir::OpId id) {
      if (ir::is_access(kernel[id].code) && batched.contains(kernel[id].attributes.param)) {
        const ir::ValueId position = b.leaf(ir::Opcode::Position, batch);
        kernel[id].operands.insert(kernel[id].operands.begin() + ir::kFirstIndexOperand, position);
      }
      b.keep(id);
    });

    // As a dimension like any other, the batch can share a tile, or be the rows of a product.
    if (!is_maths) return;
    std::variant<ir::Kernel, derive::Note> lifted = derive::lift(kernel);
    if (auto* maths = std::get_if<ir::Kernel>(&lifted)) kernel = std::move(*maths);
  }

  void change(Definition& program, const Parameters& named) override {
    Signature& signature = program.signature;
    const int batch = gradient::add_dimension(signature, {kBatchName});
    const Formula extent = Formula::leaf(Formula::Kind::Extent, batch);
    const int parameters = static_cast<int>(signature.parameters.size());
    std::set<int> tensors;
    for (int i = 0; i < parameters; ++i) {
      if (add_batch(signature.parameters[i], batch, named.contains(i))) tensors.insert(i);
    }
    spread(program, tensors);

    walk(program.body, [&](Statement& statement) {
      if (auto* temp = std::get_if<Declare>(&statement.node); temp && tensors.contains(parameters + temp->temp)) {
        check_room(temp->extents.size(), program.temps[temp->temp].name);
        temp->extents.insert(temp->extents.begin(), extent);
      }
      auto* call = std::get_if<Call>(&statement.node);
      const Parameters passed = call != nullptr ? operands_among(*call, tensors) : Parameters();
      for (const int i : passed) add_batch(std::get<View>(call->operands[i]), extent, signature.dims[batch].name);
      if (!passed.empty() && !source::is_fill(*call)) call->callee = of(source::callee_of(*call), passed).index;
    });
  }

 private:
  static Parameters operands_among(const Call& call, const std::set<int>& tensors) {
    Parameters found;
    for (int i = 0; i < std::ssize(call.operands); ++i) {
      const auto* view = std::get_if<View>(&call.operands[i]);
      if (view != nullptr && tensors.contains(view->tensor)) found.insert(i);
    }
    return found;
  }

  /// A call with any batched operand writes only batched tensors. The other calls run once for the whole batch.
  void spread(const Definition& program, std::set<int>& tensors) const {
    for (size_t before = 0; std::exchange(before, tensors.size()) != tensors.size();) {
      walk_calls(program.body, [&](const Call& call) {
        if (operands_among(call, tensors).empty()) return;
        const std::vector<Parameter> parameters = unit.parameters_of(call);
        for (size_t i = 0; i < parameters.size(); ++i) {
          const auto* view = std::get_if<View>(&call.operands[i]);
          if (view != nullptr && parameters[i].access != Access::In) tensors.insert(view->tensor);
        }
      });
    }
  }
};

}  // namespace

Callee batched(source::Unit& unit, Callee original, const std::set<int>& tensors) {
  return Batcher(unit).of(original, tensors);
}

}  // namespace tkw::parallel
