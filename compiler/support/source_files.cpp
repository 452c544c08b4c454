#include "compiler/support/source_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>

#include "compiler/support/limits.h"
#include "runtime/module/error.h"

namespace tkw {
namespace {

namespace fs = std::filesystem;

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

}  // namespace

std::error_code read_source(const std::string& path, std::string& text) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rb"));
  return file ? read_source(file.get(), text) : std::error_code(errno, std::generic_category());
}

std::error_code read_source(std::FILE* file, std::string& text) {
  std::array<char, 16384> chunk{};
  while (text.size() <= limits::kSourceBytes && std::feof(file) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file));
    if (std::ferror(file) != 0) return {errno, std::generic_category()};
  }
  return {};
}

std::vector<std::string> source_files_in(const std::string& folder, bool with_subfolders) {
  constexpr int kMostEntries = 1'000'000;
  std::vector<std::string> paths;
  std::error_code error;
  int entries = 0;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
  for (; !error && entry != fs::end(entry); entry.increment(error)) {
    if (++entries > kMostEntries)
      throw Error(fmt::format("'{}' has more than {} files to look through", folder, kMostEntries));
    if (!with_subfolders) entry.disable_recursion_pending();
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->path().extension() == ".tkw" && entry->is_regular_file(ignored)) {
      paths.push_back(entry->path());
    }
  }
  if (error) throw Error(fmt::format("cannot list '{}': {}", folder, error.message()));
  std::ranges::sort(paths);
  return paths;
}

}  // namespace tkw
