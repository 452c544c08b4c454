#pragma once

#include <string>

#include "compiler/support/source_loc.h"

namespace tkw::gradient {

/// Thrown for what has no derivative, or none that this stage can write.
struct Refusal {
  SourceLoc loc;
  std::string message;
  std::string remedy;
};

}  // namespace tkw::gradient
