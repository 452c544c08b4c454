#include "compiler/source/unit.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "compiler/source/kernels.h"
#include "compiler/source/programs.h"
#include "compiler/source/words.h"
#include "runtime/module/forms.h"

namespace tkw::source {
namespace {

/// `number` gives the new `callee` of each call.
void renumber(program::Block& block, const std::function<int(const program::Call&)>& number) {
  for (program::Statement& statement : block) {
    if (auto* call = std::get_if<program::Call>(&statement.node)) call->callee = number(*call);
    if (auto* loop = std::get_if<program::Loop>(&statement.node)) renumber(loop->body, number);
    if (auto* branch = std::get_if<program::Branch>(&statement.node)) {
      renumber(branch->then, number);
      renumber(branch->otherwise, number);
    }
  }
}

}  // namespace

std::vector<Parameter> Unit::parameters_of(const program::Call& call) const {
  if (call.kind == program::Call::Kind::Program) return programs[call.callee].signature.parameters;
  if (call.callee == kFill) return {{.is_tensor = false}, {.access = Access::Out, .overwritten = true}};
  std::vector<Parameter> parameters;
  for (const ir::Param& param : kernels[call.callee].params) parameters.push_back(param.declared);
  return parameters;
}

Unit Unit::only(const std::vector<Callee>& entries) const {
  Unit unit;
  std::map<Callee, int> numbers;
  const std::function<int(Callee)> take = [&](Callee callee) {
    if (numbers.contains(callee)) return numbers.at(callee);
    if (!callee.is_program()) {
      unit.kernels.push_back(kernels[callee.index]);
      return numbers[callee] = static_cast<int>(unit.kernels.size()) - 1;
    }
    program::Definition program = programs[callee.index];
    program.is_exported = std::ranges::count(entries, callee) > 0;
    renumber(program.body, [&](const program::Call& call) { return is_fill(call) ? kFill : take(callee_of(call)); });
    unit.programs.push_back(std::move(program));
    return numbers[callee] = static_cast<int>(unit.programs.size()) - 1;
  };
  std::ranges::for_each(entries, take);
  return unit;
}

Unit unit_of(const std::map<int, const ir::Kernel*>& stages, const program::Definitions& programs,
             const Sources& sources) {
  Unit unit;
  std::map<int, int> numbers;
  for (const auto& [stage, kernel] : stages) {
    if (sources.path(kernel->loc.file) == "<assignment>" && !(*kernel)[ir::ParamId(0)].is_tensor) continue;
    numbers[stage] = static_cast<int>(unit.kernels.size());
    unit.kernels.push_back(*kernel);
  }
  for (const auto& program : programs) {
    renumber(unit.programs.emplace_back(*program).body, [&](const program::Call& call) {
      return callee_of(call).is_program()    ? call.callee
             : numbers.contains(call.callee) ? numbers.at(call.callee)
                                             : kFill;
    });
  }
  return unit;
}

std::string print(Unit unit) {
  Names names(/*avoids_builtins=*/false);
  for (const bool is_exported : {true, false}) {
    for (auto each = unit.programs.rbegin(); each != unit.programs.rend(); ++each) {
      if (each->is_exported == is_exported)
        each->signature.name = names.fresh(as_identifier(each->signature.name, '_'));
    }
    for (size_t i = 0; is_exported && i < unit.kernels.size(); ++i)
      unit.kernels[i].name = names.fresh(as_identifier(unit.kernels[i].name, '_'));
  }
  Wrappers wrappers;
  std::string text;
  for (ir::Kernel& kernel : unit.kernels) text += "\n" + print_kernel(kernel, wrappers);
  for (const program::Definition& program : unit.programs) text += "\n" + print_program(unit, program);
  const std::string functions = wrappers.definitions();
  return functions.empty() ? text.substr(std::min<size_t>(text.size(), 1)) : functions + text;
}

}  // namespace tkw::source
