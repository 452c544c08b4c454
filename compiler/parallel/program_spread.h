#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "compiler/parallel/spread.h"
#include "compiler/source/unit.h"

namespace tkw::parallel {

/// Follows spreads through the kernels and programs of a unit, and remembers its answers.
class Spreader {
 public:
  explicit Spreader(const source::Unit& unit) : unit_(unit) {}

  /// As in kernel_spread.h. A program's stages must all do without each other's shards.
  std::optional<Outcome> outcome_of(source::Callee callee, const Sharded& sharded, const std::vector<Spread>& given);

 private:
  const ir::Kernel& maths_of(int kernel);

  const source::Unit& unit_;
  std::map<int, ir::Kernel> maths_;
  std::map<std::tuple<source::Callee, Sharded, std::vector<Spread>>, std::optional<Outcome>> known_;
};

}  // namespace tkw::parallel
