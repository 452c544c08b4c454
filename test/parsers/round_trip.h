#pragma once

#include "compiler/ir/parser.h"
#include "compiler/ir/printer.h"
#include "compiler/support/internal_error.h"

namespace tkw {

/// What the printer writes must parse, verify, and print the same again.
inline void check_round_trip(const ir::Kernel& kernel) {
  const std::string text = ir::print(kernel);
  Diagnostics diagnostics;
  const std::vector<ir::Kernel> read = ir::parse(diagnostics.sources.add("printed.tkir", text), diagnostics);
  if (read.size() != 1) throw InternalError(diagnostics.render() + text);
  if (ir::print(read[0]) != text) throw InternalError(text + "is read as\n" + ir::print(read[0]));
}

}  // namespace tkw
