#pragma once

#include <string>

#include "compiler/lower/backend.h"
#include "compiler/solve/solve.h"
#include "compiler/support/sources.h"
#include "runtime/module/manifest.h"

namespace tkw::lower {

struct Request {
  std::string name;  ///< Of the entry.
  const Sources& sources;
  bool line_info = false;
  bool is_stage = false;  ///< Of a program, so that it takes a `Neighbourhood`.
};

/// Adds an entry to the backend's module, and returns how to launch it. The variant has no conditions yet.
Variant lower(Backend& backend, const solve::Plan& plan, const Target& target, const Request& request);

}  // namespace tkw::lower
