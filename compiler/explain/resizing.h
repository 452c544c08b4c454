#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/driver/planning.h"

namespace tkw::explain {

/// A kernel with other tile sizes. Remedies come from trying those, so that each is known to help.
struct Resized {
  std::string constraints;  ///< As in "`workgroup M by 64` and `tile K by 32`".
  size_t changes = 0;
  solve::Plan plan;
};

/// Plans a kernel again at sizes near those of one of its plans.
class Resizer {
 public:
  Resizer(const KernelJob& job, const solve::Plan& plan, const CodeOptions& options)
      : job_(job), plan_(plan), options_(options) {}

  /// Each size in turn times each factor, and then all together: those that fit, the fastest first.
  /// Several changes must be clearly faster than one.
  std::vector<Resized> scaled_by(std::initializer_list<double> factors) const;

 private:
  std::optional<Resized> with(const std::vector<DimId>& dims, double factor) const;

  const KernelJob& job_;
  const solve::Plan& plan_;
  const CodeOptions& options_;
};

}  // namespace tkw::explain
