#include "compiler/jit/several_launches.h"

#include <fmt/format.h>

#include <sstream>
#include <vector>

#include "runtime/program/views.h"

namespace tkw {

Verdict recall_verdict(VariantSet& variants, const std::string& question, const std::function<Verdict()>& search) {
  std::istringstream words(variants.recall(question, [&] {
    const Verdict found = search();
    return fmt::format("{} {}", found.choice, found.seconds);
  }));
  words.imbue(std::locale::classic());
  Verdict known;
  words >> known.choice >> known.seconds;
  return known;
}

double bytes_given(const Binding& binding) {
  double bytes = 0;
  for (const Argument& argument : binding.arguments) {
    if (const auto* view = std::get_if<TensorView>(&argument))
      bytes += static_cast<double>(program::size_of(*view)) * storage_bytes(view->element);
  }
  return bytes;
}

void bind_temps(std::span<const Parameter> temps, Binding& binding, program::Expansion& expansion) {
  for (const Parameter& temp : temps) {
    std::vector<int64_t> extents;
    extents.reserve(temp.dims.size());
    for (const int dim : temp.dims) extents.push_back(binding.extents[dim]);
    // Rows that are always aligned need no further variants.
    binding.arguments.emplace_back(expansion.add_temp({temp.name, temp.element}, extents, kVectorBytes));
  }
}

}  // namespace tkw
