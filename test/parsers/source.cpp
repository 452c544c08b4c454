#include "compiler/format/format.h"
#include "compiler/sema/check.h"
#include "test/parsers/round_trip.h"
#include "test/parsers/target.h"

void tkw::try_input(std::string_view input) {
  // No import is found: the folder does not exist, and an absolute path is not tried.
  if (input.find("\"/") != std::string_view::npos) return;
  Diagnostics diagnostics;
  const sema::Checked checked = sema::check({.path = "absent/input.tkw", .text = std::string(input)}, diagnostics);
  ensure((checked.kernels.empty() && checked.programs.empty()) == diagnostics.has_errors(),
         "a file has kernels or errors");
  Diagnostics ignored;
  const auto tidy = [&](std::string text) {
    return format::formatted(ignored.sources.add("", std::move(text)), ignored);
  };
  if (const std::optional<std::string> once = tidy(std::string(input)))
    ensure(tidy(*once) == once, "a second formatting changes nothing");
  diagnostics.render();
  diagnostics.render_json();
  for (const ir::Kernel& kernel : checked.kernels) check_round_trip(kernel);
}
