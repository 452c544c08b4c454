#pragma once

#include <string_view>

#include "compiler/support/diagnostics.h"

/// What tkwc says on standard error.
namespace tkw::tool {

/// One of "plain", "colour" and "json"; or "auto", which is colour on a terminal unless `NO_COLOR` is set.
void set_message_format(std::string_view name);

void print_diagnostics(const Diagnostics& diagnostics);

/// What has no place in the source. `severity` is as in "error".
void print_message(std::string_view severity, std::string_view message);

}  // namespace tkw::tool
