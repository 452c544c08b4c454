#include "compiler/sema/declared_types.h"

#include <fmt/ranges.h>

#include "compiler/ir/printer.h"
#include "compiler/sema/programs/host.h"

namespace tkw::sema {
namespace {

std::string tensor_type(Element element, const std::vector<std::string>& dims) {
  return fmt::format("{}[{}]", name_of(element), fmt::join(dims, ", "));
}

std::string type_of(const Context& context, const Entity& entity) {
  const ir::Kernel& kernel = context.kernel;
  if (const auto* tile = entity.as<Tile>()) return ir::to_string(kernel, kernel.type(tile->value));
  if (const auto* variable = entity.as<std::shared_ptr<Variable>>()) return ir::to_string(kernel, (*variable)->type);
  std::vector<std::string> dims;
  if (const auto* tensor = entity.as<std::shared_ptr<const TensorRef>>()) {
    for (const TensorRef::Axis& axis : (*tensor)->axes) dims.push_back(axis.dim ? kernel[axis.dim].name : "_");
    return tensor_type((*tensor)->element, dims);
  }
  // A kernel's own parameters are declared before their element types are known.
  const auto* param = entity.as<ir::ParamId>();
  if (param == nullptr || context.call == nullptr) return {};
  const Parameter& declared = kernel[*param];
  for (const int dim : declared.dims) dims.push_back(kernel[DimId(dim)].name);
  return declared.is_tensor ? tensor_type(declared.element, dims) : std::string(name_of(declared.element));
}

}  // namespace

void note_declared_type(const Context& context, const Entity& entity) {
  if (std::string type = type_of(context, entity); !type.empty())
    (*context.session.types)[entity.loc].insert(std::move(type));
}

}  // namespace tkw::sema
