#include "compiler/ir/aliasing.h"

#include <algorithm>

namespace tkw::ir {

bool may_alias(const Kernel& kernel, ParamId a, ParamId b) {
  const Parameter& first = kernel[a];
  const Parameter& second = kernel[b];
  if (!first.is_tensor || !second.is_tensor) return false;
  if (first.access == Access::In && second.access == Access::In) return false;
  return a == b || (first.dims == second.dims && !first.subscripted && !second.subscripted &&
                    bits_of(first.element) == bits_of(second.element));
}

bool is_constant(const Kernel& kernel, ParamId tensor) {
  for (const ParamId other : kernel.params.ids()) {
    if (may_alias(kernel, tensor, other)) return false;
  }
  return true;
}

bool has_own_tile_each_step(const Kernel& kernel, const Structure& structure, OpId access) {
  const Parameter& tensor = kernel[kernel[access].attributes.param];
  const auto is_axis = [&](DimId dim) { return std::ranges::count(tensor.dims, dim.index) > 0; };
  for (OpId loop = structure.loop_of(access); loop; loop = structure.loop_of(loop)) {
    const std::vector<DimId>& dims = kernel[loop].attributes.dims;
    if (dims.empty() || tensor.subscripted || !std::ranges::all_of(dims, is_axis)) return false;
  }
  return true;
}

bool is_stable(const Kernel& kernel, const Structure& structure, OpId load) {
  const ParamId tensor = kernel[load].attributes.param;
  if (is_constant(kernel, tensor)) return true;
  OpId outermost = load;
  while (structure.loop_of(outermost)) outermost = structure.loop_of(outermost);
  for (const OpId id : structure.global_writes()) {
    const int position = structure.position(id);
    if (position > structure.last_position(outermost)) break;
    if (is_ordering(kernel[id])) return false;
    if (!may_alias(kernel, tensor, kernel[id].attributes.param)) continue;
    const bool later_in_step = position > structure.position(load) && structure.loop_of(id) == structure.loop_of(load);
    if (!later_in_step || !has_own_tile_each_step(kernel, structure, load)) return false;
  }
  return true;
}

}  // namespace tkw::ir
