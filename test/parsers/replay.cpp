// Stands in for libFuzzer in an ordinary build: tries each file of a folder.

#include <cstdio>
#include <filesystem>

#include "runtime/module/files.h"
#include "test/parsers/target.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::fprintf(stderr, "%s\n", entry.path().c_str());
    tkw::try_input(tkw::read_file(entry.path()));
  }
}
