#pragma once

#include "compiler/driver/compilation.h"
#include "runtime/api/handles.h"

namespace tkw::api {

std::shared_ptr<const DiagnosticList> list_of(const Diagnostics& diagnostics);

/// The runtime library does not know `CompileError`, so it must not see one.
template <typename Body>
auto with_diagnostics(const Body& body) {
  try {
    return body();
  } catch (const CompileError& error) {
    throw Failure({TKW_ERROR_COMPILE, error.what(), list_of(error.diagnostics())});
  }
}

}  // namespace tkw::api
