#include "compiler/parallel/scalars.h"

#include <fmt/format.h>

#include "compiler/ir/rewriter.h"
#include "compiler/parallel/formulas.h"
#include "compiler/parallel/variants.h"
#include "runtime/module/error.h"

namespace tkw::parallel {
namespace {

using namespace program;

Formula leaf_of(int scalar) { return Formula::leaf(Formula::Kind::Scalar, scalar); }

void append(std::vector<Formula>& all, const std::vector<Formula>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

/// `on_host` has all that the host computes.
void make_tensor(Parameter& scalar, int index, const std::vector<Formula>& on_host, const std::string& owner) {
  if (scalar.is_tensor) throw Error(fmt::format("'{}' of {} is a tensor already", scalar.name, owner));
  if (mentions(on_host, leaf_of(index)))
    throw Error(fmt::format("the host needs the value of '{}' to launch {}", scalar.name, owner));
  scalar.is_tensor = true;
  scalar.value.reset();
}

class Mover final : public Variants {
 public:
  using Variants::Variants;

 protected:
  void change(ir::Kernel& kernel, const Parameters& scalars) override {
    std::vector<Formula> on_host = definitions_in(kernel);
    append(on_host, assumptions_of(kernel));
    for (const int i : scalars) make_tensor(kernel.params[ir::ParamId(i)].declared, i, on_host, kernel.name);
    ir::Rewriter b(kernel);
    b.run([&](ir::OpId id) {
      const ir::ParamId param = kernel[id].attributes.param;
      if (kernel[id].code != ir::Opcode::Scalar || !scalars.contains(param.index)) return b.keep(id);
      const ir::ValueId result = kernel[id].result();
      const ir::Type type = kernel.type(result);
      const std::vector operands = {b.constant(type.element, int64_t{0}), b.boolean(true)};
      b.replace(result, b.value(ir::Opcode::Load, operands, type, {.param = param}));
    });
  }

  void change(Definition& program, const Parameters& scalars) override {
    Signature& signature = program.signature;
    std::vector<Formula> on_host = definitions_in(signature);
    append(on_host, signature.assumptions);
    walk(program.body, [&](Statement& statement) {
      if (const auto* temp = std::get_if<Declare>(&statement.node)) append(on_host, temp->extents);
      if (const auto* branch = std::get_if<Branch>(&statement.node)) on_host.push_back(branch->condition);
      auto* call = std::get_if<Call>(&statement.node);
      if (call == nullptr) return;
      if (!source::is_fill(*call)) pass_on(*call, signature, scalars);
      for (const Operand& operand : call->operands) append(on_host, formulas_of(operand));
    });
    for (const int i : scalars) make_tensor(signature.parameters[i], i, on_host, signature.name);
  }

 private:
  /// An operand that is just one of the scalars stays in memory.
  void pass_on(Call& call, const Signature& caller, const Parameters& scalars) {
    const std::vector<Parameter> parameters = unit.parameters_of(call);
    Parameters passed;
    for (int i = 0; i < std::ssize(parameters); ++i) {
      const auto* value = std::get_if<Formula>(&call.operands[i]);
      if (value == nullptr || value->kind != Formula::Kind::Scalar || !scalars.contains(value->index) ||
          caller.parameters[value->index].element != parameters[i].element)
        continue;
      call.operands[i] = View{value->index};
      passed.insert(i);
    }
    if (!passed.empty()) call.callee = of(source::callee_of(call), passed).index;
  }

  static std::vector<Formula> formulas_of(const Operand& operand) {
    if (const auto* value = std::get_if<Formula>(&operand)) return {*value};
    const auto* view = std::get_if<View>(&operand);
    if (view == nullptr) return {};
    std::vector<Formula> all;
    for (const ViewStep& step : view->steps) {
      if (const auto* split = std::get_if<Split>(&step)) append(all, split->extents);
      if (const auto* reindex = std::get_if<Reindex>(&step)) {
        append(all, reindex->extents);
        append(all, offsets_of(*reindex));
      }
    }
    return all;
  }
};

}  // namespace

Callee with_scalars_in_memory(source::Unit& unit, Callee original, const std::set<int>& scalars) {
  return Mover(unit).of(original, scalars);
}

}  // namespace tkw::parallel
