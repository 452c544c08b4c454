#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/jit/jit.h"
#include "compiler/tune/test_bench.h"

namespace tkw::tune {

struct Trial {
  Settings settings;
  double estimate = 0;  ///< The cost model's, in seconds.
  double cost = 0;      ///< Of a launch: see `TestBench::counts`.
  std::string fault;    ///< Why it is out of the running, if it is. It then has no cost.
};

struct Tuning {
  std::vector<Trial> trials;  ///< In the order tried. The first is the cost model's choice.
  size_t best = 0;
  size_t planned = 0;     ///< The trials that are done or in line. It grows as winners suggest more.
  bool complete = false;  ///< Neither the budget nor the caller cut the search short.
};

struct Options {
  double seconds = 10;     ///< The budget. The untuned choice, and one that a record has, are always timed.
  size_t candidates = 16;  ///< How many sets of symbols to start from.
  /// A tuning record, which gets each new best as it is found.
  std::optional<std::filesystem::path> record;
  /// Called after each trial. Returning false stops the search, which keeps the best so far.
  std::function<bool(const Tuning&)> progress;
};

/// Times the cost model's best candidates for one launch, and then the options of passes on the fastest of them. The
/// JIT takes the winner for later launches of that class. The tensors in `binding` are on the bench's device, and stay
/// as they are.
Tuning tune(Jit& jit, size_t kernel, TestBench& bench, const Binding& binding, const Options& options);

}  // namespace tkw::tune
