#include "test/parsers/round_trip.h"
#include "test/parsers/target.h"

void tkw::try_input(std::string_view input) {
  Diagnostics diagnostics;
  const FileId file = diagnostics.sources.add("input.tkir", std::string(input));
  for (const ir::Kernel& kernel : ir::parse(file, diagnostics)) check_round_trip(kernel);
  diagnostics.render();
}
