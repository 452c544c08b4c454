#include "compiler/ir/names.h"

#include <algorithm>
#include <utility>

namespace tkw::ir {

std::string fresh_name(const Kernel& kernel, std::string name) {
  const auto has_it = [&](const Param& param) { return param.declared.name == name; };
  while (std::ranges::count(kernel.dims, name, &Dim::name) > 0 || std::ranges::any_of(kernel.params, has_it))
    name += '_';
  return name;
}

DimId add_fresh_dim(Kernel& kernel, Dim dim) {
  dim.name = fresh_name(kernel, std::move(dim.name));
  return kernel.dims.add(std::move(dim));
}

}  // namespace tkw::ir
