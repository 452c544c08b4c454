#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/ir/kernel.h"
#include "compiler/support/diagnostics.h"
#include "runtime/module/program.h"

namespace tkw::sema {

struct Input {
  std::string path;                 ///< Names the source in messages, and its folder is searched for imports.
  std::optional<std::string> text;  ///< Without it, `path` is read.
  std::map<std::string, std::string> defines;  ///< From `-D`: a type, or a constant expression, for each name.
  std::vector<std::string> import_dirs;        ///< From `-I`.
  std::optional<std::string> kernel;           ///< Checks only this kernel or program, which must exist.
  std::map<std::string, std::string> files;    ///< By path, texts to take in place of what is on the disk.
  /// Keeps what the source says of derivatives. Such IR can be differentiated and printed, but not compiled.
  bool keeps_derivatives = false;
};

/// A kernel as programs call it.
struct StageKernel {
  ir::Kernel kernel;
  std::map<std::string, std::string> defines;  ///< That it was checked with.
};

struct Checked {
  std::vector<ir::Kernel> kernels;  ///< Those of the main file, in order. None if there was an error.
  program::Definitions programs;    ///< Those of the main file, and those that they call.
  std::vector<StageKernel> stages;
  int counter_fill = 0;       ///< If there are programs: the stage that fills a vector of `i32`.
  std::vector<FileId> files;  ///< The main file, then its imports. `Diagnostics::sources` has paths and texts.
};

/// By the place where a name is declared, the types that it was given: several, in a `fn` that is called in several
/// ways.
using DeclaredTypes = std::map<SourceLoc, std::set<std::string>>;

/// Parses and checks a file, and builds its symbolic IR. Every fault of the input goes to `diagnostics`. `types` gets
/// what is found, even if there are errors elsewhere.
Checked check(const Input& input, Diagnostics& diagnostics, DeclaredTypes* types = nullptr);

}  // namespace tkw::sema
