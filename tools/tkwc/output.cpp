#include "tools/tkwc/output.h"

#include <fmt/format.h>

#include <cstdio>
#include <filesystem>

#include "runtime/module/error.h"
#include "runtime/module/files.h"

namespace tkw::tool {

void protect_sources(const std::string& path, const Sources& sources) {
  for (const FileId file : sources.ids()) {
    std::error_code ignored;
    if (std::filesystem::equivalent(path, sources.path(file), ignored)) {
      throw Error(fmt::format("the output '{}' would overwrite a source file", path));
    }
  }
}

void write_output(const std::string& path, std::string_view text, const Sources& sources) {
  if (path == "-") {
    std::fwrite(text.data(), 1, text.size(), stdout);
    return;
  }
  protect_sources(path, sources);
  write_file(path, text);
}

}  // namespace tkw::tool
