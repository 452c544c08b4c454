#pragma once

#include "compiler/explain/report.h"
#include "runtime/program/plan.h"

namespace tkw::explain {

/// Its launches and its workspace, for one set of arguments.
ProgramReport report_on(const program::Callable& callable, const program::Plan& plan, const std::string& target);

/// Only the calls that it may make, for when its extents are not known.
ProgramReport report_on(const program::Callable& callable, const std::string& target);

}  // namespace tkw::explain
