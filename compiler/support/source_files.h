#pragma once

#include <cstdio>
#include <string>
#include <system_error>
#include <vector>

namespace tkw {

/// These stop soon after the limit on a program's size, so that an endless file is refused too.
std::error_code read_source(const std::string& path, std::string& text);
std::error_code read_source(std::FILE* file, std::string& text);

/// The .tkw files in and under a folder, in order. It leaves out what is hidden, and follows no link to a folder.
/// Throws an `Error` if it cannot list them.
std::vector<std::string> source_files_in(const std::string& folder, bool with_subfolders = true);

}  // namespace tkw
