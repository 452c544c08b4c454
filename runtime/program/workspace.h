#pragma once

#include "runtime/program/plan.h"

namespace tkw::program {

/// Gives each temp its place. Two share memory only if every step that uses one ends before any that uses the other
/// starts.
void lay_out_workspace(Plan& plan);

}  // namespace tkw::program
