#include "compiler/explain/listing.h"

#include <fmt/format.h>

#include <iomanip>
#include <map>
#include <sstream>

namespace tkw::explain {

std::vector<Passage> passages_of(std::string_view module, std::string_view entry) {
  std::vector<Passage> passages(1);
  std::vector<int> file_numbers(1);
  std::map<int, FileId> files;
  std::istringstream lines{std::string(module)};
  bool inside = false;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first;
    int number = 0;
    words >> first >> number;
    if (std::string name; first == ".file" && words >> std::quoted(name)) files[number] = FileId(std::stoi(name));
    inside = inside || line.starts_with(fmt::format(".visible .entry {}(", entry));
    if (!inside || first.empty() || first.starts_with("//") || first.starts_with("$L__tmp") ||
        first.starts_with("$L__func"))
      continue;
    inside = line != "}";
    if (first != ".loc") {
      passages.back().text += line + "\n";
      passages.back().instructions += line.find(';') != std::string::npos && !first.starts_with('.') ? 1 : 0;
      continue;
    }
    SourceLoc loc;
    words >> loc.line;
    if (number == file_numbers.back() && loc.line == passages.back().loc.line) continue;
    passages.push_back({loc});
    file_numbers.push_back(number);
  }
  for (size_t i = 0; i < passages.size(); ++i) {
    if (passages[i].loc.line > 0) passages[i].loc.file = files[file_numbers[i]];
  }
  std::erase_if(passages, [](const Passage& passage) { return passage.text.empty(); });
  return passages;
}

}  // namespace tkw::explain
