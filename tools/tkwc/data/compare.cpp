#include "tools/tkwc/data/compare.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace tkw::tool {
namespace {

constexpr int kExamples = 5;

}  // namespace

double typical_magnitude(const HostTensor& tensor) {
  double sum = 0;
  double count = 0;
  for (Cursor at = tensor.cursor(); at; ++at) {
    const double value = to_real(tensor.get(at));
    if (!(std::abs(value) < ir::kStandsForInfinity)) continue;
    sum += value * value;
    count += 1;
  }
  return count > 0 ? std::sqrt(sum / count) : 0;
}

Comparison compare(const HostTensor& actual, const HostTensor& expected, ir::Allowance allowance) {
  const auto [relative, absolute] = allowance;
  Comparison result;
  int64_t excused = 0;
  for (Cursor at = expected.cursor(); at; ++at, ++result.elements) {
    const Number got = actual.get(at);
    const Number want = expected.get(at);
    if (got == want || (std::isnan(to_real(got)) && std::isnan(to_real(want)))) continue;
    const double error = std::abs(to_real(got) - to_real(want)) / ((relative * std::abs(to_real(want))) + absolute);
    if (error <= 1) {
      ++excused;
      result.worst = std::max(result.worst, error);
    } else if (++result.wrong <= kExamples) {
      result.examples += fmt::format("\n  [{}] is {}, but should be {}", fmt::join(at.position(), ", "), to_string(got),
                                     to_string(want));
    }
  }
  if (!is_float(expected.element()) && excused > ir::most_ties(result.elements)) return compare(actual, expected, {});
  return result;
}

}  // namespace tkw::tool
