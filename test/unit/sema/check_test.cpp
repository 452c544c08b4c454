#include "compiler/sema/check.h"

#include <filesystem>
#include <random>

#include "compiler/ir/parser.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "test/unit/catch.h"

namespace tkw::sema {
namespace {

std::vector<std::filesystem::path> programs() {
  std::vector<std::filesystem::path> paths;
  for (const char* folder : {TKW_SOURCE_DIR "/dsl-examples", TKW_SOURCE_DIR "/test/lit/sema"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".tkw") paths.push_back(entry.path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

TEST_CASE("what is printed parses to the same") {
  int count = 0;
  for (const std::filesystem::path& path : programs()) {
    Diagnostics diagnostics;
    for (const ir::Kernel& kernel : check({.path = path}, diagnostics).kernels) {
      const std::string text = ir::print(kernel);
      const std::vector<ir::Kernel> parsed = ir::parse(diagnostics.sources.add("printed", text), diagnostics);
      INFO(diagnostics.render());
      REQUIRE(parsed.size() == 1);
      CHECK(ir::print(parsed[0]) == text);
      ++count;
    }
  }
  CHECK(count > 0);
}

/// Cuts a piece out of `text`, or copies one over another place.
std::string damaged(std::string text, std::mt19937& random) {
  const auto edge = [&] { return std::min(text.find_first_of(" ,;()[]\n", random() % text.size()), text.size() - 1); };
  const auto length = [&](size_t from) { return text.find_first_of(" ,;()[]\n", from + 2) - from; };
  const size_t from = edge();
  const size_t to = edge();
  return text.replace(to, length(to), random() % 4 == 0 ? "" : text.substr(from, length(from)));
}

TEST_CASE("a damaged program gives an error or valid IR") {
  std::mt19937 random(1);
  for (const std::filesystem::path& path : programs()) {
    Diagnostics original;
    const Checked intact = check({.path = path}, original);
    for (int round = 0; round < 40; ++round) {
      const std::string text = damaged(std::string(original.sources.text(intact.files[0])), random);
      INFO(text);
      Diagnostics diagnostics;
      const Checked checked = check({.path = path, .text = text}, diagnostics);
      CHECK((checked.kernels.empty() && checked.programs.empty()) == diagnostics.has_errors());
      CHECK(diagnostics.render().empty() == diagnostics.all().empty());
      for (const ir::Kernel& kernel : checked.kernels) {
        CHECK(!ir::find_violation(kernel));
        const FileId printed = diagnostics.sources.add("printed", damaged(ir::print(kernel), random));
        Diagnostics again = diagnostics;
        const bool is_refused = ir::parse(printed, again).empty();
        CHECK(is_refused == again.has_errors());
      }
    }
  }
}

}  // namespace
}  // namespace tkw::sema
