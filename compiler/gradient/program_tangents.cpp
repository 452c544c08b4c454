#include "compiler/gradient/program_tangents.h"

#include <map>
#include <utility>

#include "compiler/gradient/aliases.h"
#include "compiler/gradient/calls.h"
#include "compiler/gradient/scalars.h"
#include "compiler/gradient/tangents.h"

namespace tkw::gradient {
namespace {

using namespace program;

class ProgramTangents {
 public:
  ProgramTangents(source::Unit& unit, int program, const std::set<int>& wrt)
      : unit_(unit), source_(without_aliases(unit, program)), wrt_(wrt) {}

  Definition run() {
    result_.signature = source_.signature;
    result_.signature.name += "_tangent";
    for (int i = 0; i < std::ssize(source_.signature.parameters); ++i) {
      Parameter parameter = source_.signature.parameters[i];
      tensors_[i] = i;
      if (!has_tangent(parameter, wrt_.contains(i))) continue;
      parameter.name = "tangent_" + parameter.name;
      parameter.value.reset();
      tangents_[i] = add_parameter(result_.signature, std::move(parameter));
    }
    result_.body = translate(source_.body);
    return std::move(result_);
  }

 private:
  static View on(View view, const std::map<int, int>& tensors) {
    view.tensor = tensors.at(view.tensor);
    return view;
  }

  void translate(const Declare& declaration, Block& block) {
    const int tensor = static_cast<int>(source_.signature.parameters.size()) + declaration.temp;
    const Temp& temp = source_.temps[declaration.temp];
    if (varied_.contains(tensor)) {
      const View tangent = declare(result_, block, "tangent_" + temp.name, temp.element, declaration.extents);
      block.push_back({Call{Call::Kind::Clear, source::kFill, {}, {Formula::integer(0), tangent}}});
      tangents_[tensor] = tangent.tensor;
    }
    tensors_[tensor] = declare(result_, block, temp.name, temp.element, declaration.extents).tensor;
  }

  void translate(const Call& source, Block& block) {
    const std::vector<Parameter> parameters = parameters_in_effect(unit_, source);
    Call call = source;
    std::set<int> wrt;
    bool writes_tangent = false;
    for (int i = 0; i < std::ssize(parameters); ++i) {
      auto* view = std::get_if<View>(&call.operands[i]);
      if (!slopes_of(source.operands[i], wrt_).empty() ||
          (view != nullptr && parameters[i].access != Access::Out && varied_.contains(view->tensor)))
        wrt.insert(i);
      writes_tangent = writes_tangent || (parameters[i].access != Access::In && tangents_.contains(view->tensor));
      if (view != nullptr) *view = on(*view, tensors_);
    }
    if (is_fill(call) || !writes_tangent) {
      block.push_back({std::move(call)});
      if (!writes_tangent || source.kind == Call::Kind::Clear) return;
      const Formula tangent = tangent_of(source.operands[0], wrt_, tangents_);
      const View target = on(std::get<View>(source.operands[1]), tangents_);
      block.push_back({Call{.callee = source::kFill, .operands = {tangent, target}}});
      return;
    }
    for (int i = 0; i < std::ssize(parameters); ++i) {
      if (has_tangent(parameters[i], wrt.contains(i))) call.operands.push_back(tangent_operand(source, i, block));
    }
    const auto [entry, is_new] = callees_.try_emplace({callee_of(source), wrt});
    if (is_new) entry->second = tangent(unit_, callee_of(source), wrt);
    call.kind = entry->second.kind;
    call.callee = entry->second.index;
    block.push_back({std::move(call)});
  }

  Operand tangent_operand(const Call& call, int i, Block& block) {
    const auto* view = std::get_if<View>(&call.operands[i]);
    if (view == nullptr) return tangent_of(call.operands[i], wrt_, tangents_);
    if (tangents_.contains(view->tensor)) return on(*view, tangents_);
    // A temp that nothing varied reaches gets a tangent for this call alone.
    const int temp = view->tensor - static_cast<int>(source_.signature.parameters.size());
    View scratch = declare(result_, block, "unused", source_.temps[temp].element, extents_.at(temp));
    block.push_back(zeroing(scratch));
    scratch.steps = view->steps;
    return scratch;
  }

  Block translate(const Block& source) {
    Block block;
    for (const Statement& statement : source) {
      if (const auto* call = std::get_if<Call>(&statement.node)) translate(*call, block);
      if (const auto* declaration = std::get_if<Declare>(&statement.node)) {
        extents_[declaration->temp] = declaration->extents;
        translate(*declaration, block);
      }
      if (const auto* loop = std::get_if<Loop>(&statement.node))
        block.push_back({Loop{loop->dim, loop->step, loop->reversed, translate(loop->body)}});
      if (const auto* branch = std::get_if<Branch>(&statement.node))
        block.push_back({Branch{branch->condition, translate(branch->then), translate(branch->otherwise)}});
    }
    return block;
  }

  source::Unit& unit_;
  const Definition source_;
  const std::set<int>& wrt_;
  const std::set<int> varied_ = varied_tensors(unit_, source_, wrt_);
  Definition result_;
  // The numbers in the result, by those in the source.
  std::map<int, int> tensors_;
  std::map<int, int> tangents_;
  std::map<int, std::vector<Formula>> extents_;  ///< Of the source's temps.
  std::map<std::pair<Callee, std::set<int>>, Callee> callees_;
};

}  // namespace

Callee tangent_of_program(source::Unit& unit, int program, const std::set<int>& wrt) {
  return add_to(unit, ProgramTangents(unit, program, wrt).run());
}

}  // namespace tkw::gradient
