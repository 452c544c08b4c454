#include "tools/tkwc/data/compare.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace tkw::tool {
namespace {

constexpr int kExamples = 5;
/// A few random nudges do not find the furthest that a result can move.
constexpr double kSpreadMargin = 2;
/// A right result is one more draw of the rounding errors, and all of millions of elements must pass.
constexpr double kRoundingMargin = 4;

}  // namespace

void Sensitivity::add_nudged(const HostTensor& result) {
  size_t element = 0;
  for (Cursor at = expected_.cursor(); at; ++at, ++element) {
    if (element == spreads_.size()) spreads_.push_back(0);
    const double distance = std::abs(to_real(result.get(at)) - to_real(expected_.get(at)));
    spreads_[element] = std::isnan(distance) ? HUGE_VAL : std::max(spreads_[element], distance);
  }
}

void Sensitivity::add_enlarged(const HostTensor& result) {
  near_overflow_.clear();
  for (Cursor at = expected_.cursor(); at; ++at)
    near_overflow_.push_back(std::isfinite(to_real(expected_.get(at))) && !std::isfinite(to_real(result.get(at))));
}

void Sensitivity::add_rerounded(const HostTensor& result) {
  size_t element = 0;
  for (Cursor at = expected_.cursor(); at; ++at, ++element) {
    if (element == roundings_.size()) roundings_.push_back(0);
    const double distance = std::abs(to_real(result.get(at)) - to_real(expected_.get(at)));
    if (std::isfinite(distance)) roundings_[element] = std::max(roundings_[element], distance);
  }
}

double Sensitivity::rounding(int64_t element) const {
  return roundings_.empty() ? 0 : kRoundingMargin * roundings_[element];
}

bool Sensitivity::explains(int64_t element, double distance) const {
  const double spread = spreads_.empty() ? 0 : spreads_[element];
  if (std::isfinite(distance)) return spread > 0 && distance <= kSpreadMargin * spread;
  return std::isinf(spread) || (!near_overflow_.empty() && near_overflow_[element]);
}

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

Comparison compare(const HostTensor& actual, const HostTensor& expected, ir::Allowance allowance,
                   const Sensitivity& sensitivity, bool finite_only) {
  const auto [relative, absolute] = allowance;
  Comparison result;
  int64_t excused = 0;
  for (Cursor at = expected.cursor(); at; ++at, ++result.elements) {
    const Number got = actual.get(at);
    const Number want = expected.get(at);
    if (finite_only ? !std::isfinite(to_real(want)) : std::isnan(to_real(got)) && std::isnan(to_real(want))) {
      ++result.undefined;
      continue;
    }
    if (got == want) continue;
    const double distance = std::abs(to_real(got) - to_real(want));
    const double allowed = (relative * std::abs(to_real(want))) + absolute + sensitivity.rounding(result.elements);
    if (distance / allowed <= 1) {
      ++excused;
      result.worst = std::max(result.worst, distance / allowed);
    } else if (sensitivity.explains(result.elements, distance - allowed)) {
      ++result.unsteady;
    } else if (++result.wrong <= kExamples) {
      result.examples += fmt::format("\n  [{}] is {}, but should be {}", fmt::join(at.position(), ", "), to_string(got),
                                     to_string(want));
    }
  }
  if (!is_float(expected.element()) && excused > ir::most_ties(result.elements))
    return compare(actual, expected, {}, sensitivity, finite_only);
  return result;
}

}  // namespace tkw::tool
