#pragma once

#include <string>
#include <vector>

namespace tkw::lsp {

/// Speaks the Language Server Protocol on standard input and output, and ends the process when its client is done.
/// Homes and hints are for `target`.
[[noreturn]] void serve(std::vector<std::string> import_dirs, std::string target);

}  // namespace tkw::lsp
