#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compiler/support/diagnostics.h"

namespace tkw::format {

/// A file with this comment is left as it is, and need not parse.
inline constexpr std::string_view kSkipComment = "// fmt: skip file";

/// A file of `diagnostics.sources` in the usual layout, which differs only in the spaces round its tokens and comments.
/// It keeps its byte order mark, and ends every line as it ends its first. Nothing if it does not parse.
std::optional<std::string> formatted(FileId file, Diagnostics& diagnostics);

}  // namespace tkw::format
