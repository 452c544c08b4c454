#include "compiler/driver/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/batch.h"

namespace tkw {
namespace {

std::string describe_tensor(const Parameter& tensor, const ir::TensorFacts& facts) {
  std::string text(name_of(tensor.element));
  if (tensor.dims.empty()) return text;
  if (!facts.contiguous) return text + " strided";
  if (*facts.contiguous + 1 != std::ssize(tensor.dims)) text += fmt::format(" along axis {}", *facts.contiguous);
  const auto is_aligned = [&](const ir::Congruence& count) {
    return count.residue == 0 && count.modulus * bits_of(tensor.element) >= 8 * kVectorBytes;
  };
  bool aligned = is_aligned(facts.address);
  for (int axis = 0; axis < std::ssize(facts.strides); ++axis)
    aligned = aligned && (axis == facts.contiguous || is_aligned(facts.strides[axis]));
  return aligned ? text : text + " unaligned";
}

}  // namespace

Tunable tunable_of(const ir::Kernel& kernel, const std::map<std::string, std::string>& defines, const ir::Facts& facts,
                   std::string target) {
  Tunable subject{.kernel = kernel.name, .defines = defines, .target = std::move(target)};
  // The tensors show the types, the extents the dimensions, and the settings the symbols.
  std::erase_if(subject.defines, [](const auto& define) { return parse_element(define.second).has_value(); });
  for (const ir::Dim& dim : kernel.dims) subject.defines.erase(dim.name);
  for (const ir::Symbol& symbol : kernel.symbols) subject.defines.erase(symbol.name);
  for (const auto& [param, tensor] : facts.tensors)
    subject.tensors[kernel[param].name] = describe_tensor(kernel[param], tensor);
  return subject;
}

std::map<std::string, int64_t> named_extents(const ir::Kernel& kernel, std::span<const int64_t> extents) {
  const DimSet batch = analysis::batch_dims(kernel);
  std::map<std::string, int64_t> named;
  for (const DimId dim : kernel.dims.ids()) {
    if (!kernel[dim].twin_of && !batch.contains(dim)) named[kernel[dim].name] = extents[dim.index];
  }
  return named;
}

Settings settings_of(const ir::Kernel& kernel, const solve::Choice& choice) {
  Settings settings;
  for (const ir::SymbolId id : kernel.symbols.ids()) settings[kernel.symbols[id].name] = choice.symbols[id.index];
  for (const auto& [key, option] : choice.pins) settings[std::string(solve::kKeyPrefix) + key] = option;
  return settings;
}

solve::Choice without_idle_pins(solve::Solver& solver, solve::Choice choice) {
  const std::vector<passes::Choices::Decision> decisions = solver.plan(choice, solver.shape_with({})).decisions;
  std::erase_if(choice.pins, [&](const auto& pin) {
    const auto decision = std::ranges::find(decisions, pin.first, &passes::Choices::Decision::key);
    return decision == decisions.end() || decision->taken != pin.second;
  });
  return choice;
}

}  // namespace tkw
