#include "compiler/gradient/calls.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "compiler/gradient/scalars.h"

namespace tkw::gradient {
namespace {

using namespace program;

/// Gives the tensors and scalars after a parameter the numbers that they have without it.
struct Renumbering {
  int dropped;

  void operator()(Formula& formula) const {
    if (formula.kind == Formula::Kind::Scalar && formula.index > dropped) --formula.index;
    std::ranges::for_each(formula.operands, *this);
  }
  void operator()(Reindex& step) const {
    std::ranges::for_each(step.extents, *this);
    for (Reindex::Source& source : step.sources) {
      (*this)(source.start);
      for (Reindex::Term& term : source.terms) (*this)(term.step);
    }
  }
  void operator()(Split& step) const { std::ranges::for_each(step.extents, *this); }
  void operator()(Join& /*step*/) const {}
  void operator()(std::monostate /*operand*/) const {}
  void operator()(View& view) const {
    if (view.tensor > dropped) --view.tensor;
    for (ViewStep& step : view.steps) std::visit(*this, step);
  }
  void operator()(Call& call) const {
    for (Operand& operand : call.operands) std::visit(*this, operand);
  }
  void operator()(Declare& declaration) const { std::ranges::for_each(declaration.extents, *this); }
  void operator()(Loop& loop) const { (*this)(loop.body); }
  void operator()(Branch& branch) const {
    (*this)(branch.condition);
    (*this)(branch.then);
    (*this)(branch.otherwise);
  }
  void operator()(Block& block) const {
    for (Statement& statement : block) std::visit(*this, statement.node);
  }
};

}  // namespace

bool drop_if_unused(Definition& program, int parameter) {
  bool is_used = false;
  walk_calls(program.body, [&](const Call& call) {
    for (const Operand& operand : call.operands) {
      const auto* view = std::get_if<View>(&operand);
      is_used = is_used || (view != nullptr && view->tensor == parameter);
    }
  });
  if (is_used) return false;
  const Renumbering renumber{parameter};
  Signature& signature = program.signature;
  signature.parameters.erase(signature.parameters.begin() + parameter);
  renumber(program.body);
  std::ranges::for_each(signature.assumptions, renumber);
  for (Dimension& dim : signature.dims) {
    if (dim.extent) renumber(*dim.extent);
  }
  return true;
}

Callee add_to(source::Unit& unit, ir::Kernel kernel) {
  unit.kernels.push_back(std::move(kernel));
  return {Call::Kind::Kernel, static_cast<int>(unit.kernels.size()) - 1};
}

Callee add_to(source::Unit& unit, Definition program) {
  unit.programs.push_back(std::move(program));
  return {Call::Kind::Program, static_cast<int>(unit.programs.size()) - 1};
}

bool reads_old_values(const source::Unit& unit, const Definition& program, int parameter) {
  const Parameter& tensor = program.signature.parameters[parameter];
  if (tensor.access != Access::Out || tensor.overwritten) return false;
  bool reads = false;
  walk_calls(program.body, [&](const Call& call) {
    for (size_t i = 0; !reads && i < call.operands.size(); ++i) {
      const auto* view = std::get_if<View>(&call.operands[i]);
      reads = view != nullptr && view->tensor == parameter && parameters_in_effect(unit, call)[i].access != Access::Out;
    }
  });
  return reads;
}

std::vector<Parameter> parameters_in_effect(const source::Unit& unit, const Call& call) {
  std::vector<Parameter> parameters = unit.parameters_of(call);
  for (int i = 0; call.kind == Call::Kind::Program && i < std::ssize(parameters); ++i) {
    if (reads_old_values(unit, unit.programs[call.callee], i)) parameters[i].access = Access::InOut;
  }
  return parameters;
}

Parameter gradient_of(const Parameter& parameter, Role::Kind kind) {
  const bool is_result = kind == Role::Kind::Result;
  return {.name = "grad_" + parameter.name + (is_result && parameter.access != Access::In ? "_before" : ""),
          .element = parameter.element,
          .access = is_result ? Access::Out : Access::In,
          .dims = parameter.dims,
          .overwritten = is_result};
}

std::string free_name(const Signature& signature, const std::string& wanted) {
  std::string name = wanted;
  const auto is_taken = [&] {
    return std::ranges::count(signature.parameters, name, &Parameter::name) > 0 ||
           std::ranges::count(signature.dims, name, &Dimension::name) > 0;
  };
  for (int number = 2; is_taken(); ++number) name = wanted + std::to_string(number);
  return name;
}

int add_parameter(Signature& signature, Parameter parameter) {
  parameter.name = free_name(signature, parameter.name);
  signature.parameters.push_back(std::move(parameter));
  return static_cast<int>(signature.parameters.size()) - 1;
}

int add_dimension(Signature& signature, Dimension dim) {
  dim.name = free_name(signature, dim.name);
  signature.dims.push_back(std::move(dim));
  return static_cast<int>(signature.dims.size()) - 1;
}

bool has_position(const Formula& formula) {
  return formula.kind == Formula::Kind::Position || std::ranges::any_of(formula.operands, has_position);
}

Operand operand_for(const Signature& program, int parameter) {
  if (program.parameters[parameter].is_tensor) return View{parameter};
  return Formula::leaf(Formula::Kind::Scalar, parameter);
}

std::vector<Formula> extents_of(const Signature& signature, const std::vector<int>& dims) {
  std::vector<Formula> extents;
  for (const int dim : dims) {
    const std::optional<Formula>& defined = signature.dims[dim].extent;
    extents.push_back(defined && defined->as_integer() ? *defined : Formula::leaf(Formula::Kind::Extent, dim));
  }
  return extents;
}

std::vector<Formula> extents_of(const View& view, std::vector<Formula> extents) {
  for (const ViewStep& step : view.steps) {
    if (const auto* reindex = std::get_if<Reindex>(&step)) extents = reindex->extents;
    if (const auto* split = std::get_if<Split>(&step))
      extents.insert(extents.erase(extents.begin() + split->axis), split->extents.begin(), split->extents.end());
    const auto* join = std::get_if<Join>(&step);
    for (int i = 1; join != nullptr && i < join->count; ++i) {
      extents[join->axis] = Formula::apply(Formula::Kind::Mul, {extents[join->axis], extents[join->axis + 1]});
      extents.erase(extents.begin() + join->axis + 1);
    }
  }
  return extents;
}

Reindex chunk_of(const Signature& program, const Parameter& tensor, DimId dim, const Formula& start,
                 const Formula& count) {
  Reindex chunk{extents_of(program, tensor.dims)};
  for (int axis = 0; axis < std::ssize(tensor.dims); ++axis) {
    const bool is_along = tensor.dims[axis] == dim.index;
    chunk.sources.push_back({.start = is_along ? start : Formula(), .terms = {{axis, Formula::integer(1)}}});
    if (is_along) chunk.extents[axis] = count;
  }
  return chunk;
}

View declare(Definition& program, Block& block, const std::string& name, Element element,
             std::vector<Formula> extents) {
  block.push_back({Declare{static_cast<int>(program.temps.size()), std::move(extents)}});
  program.temps.push_back({name, element});
  return {static_cast<int>(program.signature.parameters.size() + program.temps.size()) - 1};
}

Statement zeroing(View view) {
  return {Call{.callee = source::kFill, .operands = {Formula::integer(0), std::move(view)}}};
}

std::set<int> varied_tensors(const source::Unit& unit, const Definition& program, const std::set<int>& wrt) {
  std::set<int> varied = wrt;
  // A later call may reach an earlier one through a loop.
  for (size_t known = SIZE_MAX; std::exchange(known, varied.size()) != varied.size();) {
    walk_calls(program.body, [&](const Call& call) {
      const std::vector<Parameter> parameters = parameters_in_effect(unit, call);
      bool reads = false;
      for (size_t i = 0; i < parameters.size(); ++i) {
        const auto* view = std::get_if<View>(&call.operands[i]);
        reads = reads || !slopes_of(call.operands[i], wrt).empty() ||
                (view != nullptr && parameters[i].access != Access::Out && varied.contains(view->tensor));
      }
      for (size_t i = 0; reads && i < parameters.size(); ++i) {
        if (parameters[i].access != Access::In && has_gradient(parameters[i].element))
          varied.insert(std::get<View>(call.operands[i]).tensor);
      }
    });
  }
  return varied;
}

SourceLoc place_of(const Call& call, const Sources& sources) {
  const size_t colon = call.place.rfind(':');
  if (colon == std::string::npos) return {};
  for (const FileId file : sources.ids()) {
    if (std::filesystem::path(sources.path(file)).filename() == call.place.substr(0, colon))
      return {file, std::stoi(call.place.substr(colon + 1)), 1};
  }
  return {};
}

}  // namespace tkw::gradient
