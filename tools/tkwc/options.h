#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/driver/gradient_source.h"
#include "compiler/driver/variants.h"
#include "compiler/sema/check.h"
#include "tools/tkwc/data/host_tensor.h"
#include "tools/tkwc/data/random.h"

namespace tkw::tool {

enum class Command : uint8_t { Compile, Grad, Explain, Run, Check, Bench, Tune, Format, Serve };

inline constexpr int kUserErrorStatus = 1;
inline constexpr int kUsageStatus = 2;
inline constexpr int kInternalErrorStatus = 3;

struct Options {
  Command command = Command::Compile;
  sema::Input input;
  std::optional<std::string> target;
  std::optional<std::string> tuning;  ///< The record's path.
  CodeOptions code;                   ///< Without its target.
  std::string diagnostics = "auto";

  std::string emit = "ptx";
  std::optional<std::string> output;
  std::optional<std::string> depfile;
  std::string header_namespace = "kernels";

  GradientOptions gradient;
  bool checks_gradients = false;

  std::optional<std::string> html;
  bool schedule_only = false;
  int variant = 0;

  std::vector<std::string> paths;  ///< To format.
  bool only_checks = false;

  std::string device = "auto";
  std::map<std::string, std::string> inputs;
  std::map<std::string, std::string> outputs;
  std::map<std::string, std::vector<int64_t>> item_sizes;  ///< One for all the items of lists, or one for each.
  std::map<std::string, int64_t> sizes;                    ///< The greatest of those.
  std::map<std::string, Placement> views;
  uint64_t seed = 0;
  bool statistics = false;
  std::optional<double> tolerance;
  std::vector<Draw> draws;  ///< Empty for all that suit the kernel.
  double budget = 10;
  size_t candidates = 16;
};

/// The options; or the exit status, after printing the help or what is wrong with the command line.
std::variant<Options, int> parse_command_line(int argc, const char* const* argv);

}  // namespace tkw::tool
