#include "compiler/format/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "compiler/support/source_files.h"
#include "runtime/module/error.h"
#include "runtime/module/files.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/output.h"

namespace tkw::tool {
namespace {

constexpr const char* kStandardInput = "<stdin>";

std::vector<std::string> files_of(const Options& options) {
  std::vector<std::string> files;
  for (const std::string& path : options.paths) {
    std::error_code ignored;
    const bool is_folder = path != "-" && std::filesystem::is_directory(path, ignored);
    std::ranges::copy(is_folder ? source_files_in(path) : std::vector{path}, std::back_inserter(files));
  }
  return options.paths.empty() ? std::vector<std::string>{"-"} : files;
}

std::string text_of(const std::string& path) {
  std::string text;
  if (const std::error_code error = path == "-" ? read_source(stdin, text) : read_source(path, text))
    throw Error(fmt::format("cannot read '{}': {}", path, error.message()));
  return text;
}

int64_t first_different_line(const std::string& a, const std::string& b) {
  return 1 + std::count(a.begin(), std::ranges::mismatch(a, b).in1, '\n');
}

}  // namespace

void format_files(const Options& options) {
  std::map<std::string, std::string> results;
  int malformed = 0;
  int untidy = 0;
  for (const std::string& path : files_of(options)) {
    const std::string name = path == "-" ? kStandardInput : path;
    const std::string text = text_of(path);
    Diagnostics diagnostics;
    const std::optional<std::string> result = format::formatted(diagnostics.sources.add(name, text), diagnostics);
    print_diagnostics(diagnostics);
    if (!result) {
      ++malformed;
    } else if (!options.only_checks) {
      if (path == "-" || *result != text) results[path] = *result;
    } else if (*result != text) {
      ++untidy;
      print_message("error",
                    fmt::format("'{}' is not formatted, from line {}", name, first_different_line(text, *result)));
    }
  }
  if (malformed > 0)
    throw Error(fmt::format("{} cannot be formatted, so no file was changed",
                            malformed == 1 ? "1 file" : fmt::format("{} files", malformed)));
  if (untidy > 0) throw Error("run `tkwc fmt` without --check to format them");

  std::deque<PendingFile> pending;
  for (const auto& [path, text] : results) {
    if (path != "-") pending.emplace_back(path, text);
  }
  for (PendingFile& file : pending) file.commit();
  if (results.contains("-")) write_output("-", results.at("-"));
}

}  // namespace tkw::tool
