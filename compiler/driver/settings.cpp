#include "compiler/driver/settings.h"

#include <fmt/format.h>

#include <algorithm>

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
  std::map<std::string, int64_t> named;
  for (const DimId dim : kernel.dims.ids()) {
    if (!kernel[dim].twin_of) named[kernel[dim].name] = extents[dim.index];
  }
  return named;
}

Settings settings_of(const ir::Kernel& kernel, const solve::Choice& choice) {
  Settings settings;
  for (const ir::SymbolId id : kernel.symbols.ids()) settings[kernel.symbols[id].name] = choice.symbols[id.index];
  for (const auto& [key, option] : choice.pins) settings[std::string(solve::kKeyPrefix) + key] = option;
  return settings;
}

std::optional<solve::Choice> recorded_choice(solve::Solver& solver, const Tuned& entry, Diagnostics& diagnostics) {
  const ir::Kernel& kernel = solver.problem().kernel;
  solve::Choice choice = solver.first();
  choice.pins.clear();
  for (const ir::SymbolId id : kernel.symbols.ids()) {
    const auto given = entry.settings.find(kernel.symbols[id].name);
    if (given != entry.settings.end()) choice.symbols[id.index] = given->second;
  }
  for (const auto& [name, value] : entry.settings) {
    if (name.starts_with(solve::kKeyPrefix)) choice.pins[name.substr(solve::kKeyPrefix.size())] = value;
  }
  std::string obstacle;
  if (!std::ranges::includes(settings_of(kernel, choice), entry.settings)) {
    obstacle = "the kernel lacks one of those symbols";
  } else if (!solver.allows(choice)) {
    obstacle = "a domain, a `require` or a -D rules it out";
  } else if (const std::optional<Diagnostic> refusal = solver.consider(choice, solver.shape_with({})).refusal) {
    obstacle = refusal->message;
  } else {
    return choice;
  }
  diagnostics.warning(Diag::ScheduleRefused, kernel.loc,
                      fmt::format("the tuning record's `{}` is not used: {}", to_string(entry.settings), obstacle),
                      "tune the kernel again");
  return std::nullopt;
}

void check_relevant(const Record& record, std::span<const Tunable> subjects, Diagnostics& diagnostics) {
  const auto applies = [&](const Tuned& entry) { return std::ranges::count(subjects, entry.subject) > 0; };
  if (record.entries.empty() || subjects.empty() || std::ranges::any_of(record.entries, applies)) return;
  diagnostics.warning(Diag::NoKernel, {},
                      fmt::format("the tuning record has no entry for `{}` on {} with these tensors and constants",
                                  subjects[0].kernel, subjects[0].target),
                      "give the same -D and target as when tuning");
}

}  // namespace tkw
