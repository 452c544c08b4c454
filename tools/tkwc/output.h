#pragma once

#include <string>
#include <string_view>

#include "compiler/support/sources.h"

namespace tkw::tool {

/// Throws `Error` if `path` is one of the sources.
void protect_sources(const std::string& path, const Sources& sources);

/// To a file that is no source, or to standard output if `path` is "-".
void write_output(const std::string& path, std::string_view text, const Sources& sources);

}  // namespace tkw::tool
