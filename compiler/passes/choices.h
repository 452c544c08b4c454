#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/support/diagnostic_kinds.h"
#include "compiler/support/diagnostics.h"

namespace tkw::passes {

/// Inference cannot go on with the choices made. The solver tries others, and reports this if none works.
class Refusal : public std::exception {
 public:
  Refusal(Diag kind, SourceLoc loc, std::string message, std::string remedy = {})
      : diagnostic{.kind = kind, .loc = loc, .message = std::move(message), .remedy = std::move(remedy)} {}
  const char* what() const noexcept override { return diagnostic.message.c_str(); }

  Diagnostic diagnostic;
  int64_t shared_bytes = 0;  ///< That the kernel needs, if that is the cause.
};

/// The decisions of one run of inference that could have gone another way.
class Choices {
 public:
  struct Decision {
    std::string key;
    std::vector<int64_t> options;  ///< The most promising first.
    int64_t taken = 0;
    std::vector<Diag> relieves;   ///< The refusals that a later option might avoid.
    std::vector<int64_t> judged;  ///< The options that the cost model can tell from the first.
  };

  explicit Choices(std::map<std::string, int64_t> pinned = {}) : pinned_(std::move(pinned)) {}

  /// The option pinned to `key`, if it is on offer, and otherwise the first. By default the model judges all
  /// options, unless they relieve a refusal.
  int64_t pick(std::string key, std::vector<int64_t> options, std::vector<Diag> relieves,
               std::optional<std::vector<int64_t>> judged = std::nullopt);
  /// Yes, unless pinned.
  bool allow(std::string key, std::vector<Diag> relieves) {
    return pick(std::move(key), {1, 0}, std::move(relieves)) != 0;
  }

  const std::vector<Decision>& decisions() const { return decisions_; }

 private:
  std::map<std::string, int64_t> pinned_;
  std::vector<Decision> decisions_;
};

}  // namespace tkw::passes
