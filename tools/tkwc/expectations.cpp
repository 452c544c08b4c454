#include "tools/tkwc/expectations.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/slice.h"
#include "runtime/launch/overlap.h"
#include "tools/tkwc/rerounding.h"

namespace tkw::tool {
namespace {

/// Why a kernel should run on normal data alone, or null.
const char* reason_to_draw_once(const ir::Kernel& kernel) {
  const char* reason = nullptr;
  const auto is_real = [&](const ir::ValueUse& use) { return is_float(kernel.type(use.value).element); };
  ir::walk(kernel, kernel.body, [&](ir::OpId id) {
    const ir::Op& op = kernel[id];
    if (op.code == ir::Opcode::Print) reason = "the kernel prints";
    if (op.code == ir::Opcode::While &&
        std::ranges::any_of(ir::slice_of(kernel, {ir::condition_of(kernel, op)}), is_real))
      reason = "a `while` loop depends on floats, and might never end";
  });
  return reason;
}

/// Whether a tensor holds integers that are computed from the old values of an atomic, as ranks and tickets are.
bool depends_on_atomic_order(const ir::Kernel& kernel, ir::ParamId tensor) {
  if (is_float(kernel[tensor].element)) return false;
  std::vector<ir::ValueUse> data = ir::writes_to(kernel, tensor);
  std::erase_if(data, [&](const ir::ValueUse& use) { return use.value != kernel[use.op].operands[ir::kDataOperand]; });
  return std::ranges::any_of(ir::slice_of(kernel, data, /*past_accesses=*/false),
                             [&](const ir::ValueUse& use) { return kernel.def(use.value).code == ir::Opcode::Atomic; });
}

/// The parameters are numbered first, and then the temps.
std::optional<int> tensor_behind(const TensorView& view, const program::Expansion& expansion, const Binding& binding) {
  const auto parameters = static_cast<int>(binding.arguments.size());
  if (const std::optional<int> temp = expansion.temp_of(view)) return parameters + *temp;
  for (int i = 0; i < parameters; ++i) {
    const auto* given = std::get_if<TensorView>(&binding.arguments[i]);
    if (given != nullptr && overlap(*given, view) != Overlap::No) return i;
  }
  return std::nullopt;
}

}  // namespace

Expectations expectations_of(const LoadedKernel& loaded, const Binding& binding) {
  const program::Expansion expansion = loaded.expand({binding});
  Expectations all;
  for (const program::Stage& stage : expansion.stages) {
    const ir::Kernel& kernel = loaded.source(stage);
    if (all.reason_to_draw_once == nullptr) all.reason_to_draw_once = reason_to_draw_once(kernel);
    all.has_rounded_weights = all.has_rounded_weights || has_rounded_weights(kernel);
    std::map<ir::ParamId, int> tensors;
    double inherited = 0;
    bool inherits_order = false;
    for (const ir::ParamId id : kernel.params.ids()) {
      const std::optional<int> tensor =
          kernel[id].is_tensor ? tensor_behind(stage.binding.tensor(id.index), expansion, binding) : std::nullopt;
      if (!tensor) continue;
      tensors[id] = *tensor;
      if (kernel[id].access == Access::Out || !all.tensors.contains(*tensor)) continue;
      const Expectation& input = all.tensors[*tensor];
      const double rounding = std::max(0.0, input.allowance(input.tolerance, 0).relative - input.tolerance);
      inherited = std::max(inherited, std::hypot(input.tolerance, rounding));
      inherits_order |= input.depends_on_atomic_order;
    }
    for (const auto& [id, tensor] : tensors) {
      if (kernel[id].access == Access::In) continue;
      Expectation& output = all.tensors[tensor];
      output = {&kernel, id, std::max(output.tolerance, std::hypot(inherited, ir::tolerance_of(kernel, id))),
                output.depends_on_atomic_order || depends_on_atomic_order(kernel, id) ||
                    (inherits_order && !is_float(kernel[id].element))};
    }
  }
  for (int i = 0; i < std::ssize(binding.arguments); ++i) all.tensors.try_emplace(i);
  return all;
}

}  // namespace tkw::tool
