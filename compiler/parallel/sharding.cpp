#include "compiler/parallel/sharding.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/gradient/derivative.h"
#include "compiler/parallel/program_spread.h"

namespace tkw::parallel {
namespace {

bool has_dim(const Parameter& parameter, int dim) { return std::ranges::count(parameter.dims, dim) > 0; }

/// The sets of tensors to try passing as sums, the smallest first: totals that the call adds to, and a bias.
std::vector<std::set<int>> sums_to_try(const Signature& signature, int dim) {
  std::set<int> totals;
  std::vector<int> inputs;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!parameter.is_tensor || has_dim(parameter, dim)) continue;
    if (parameter.access == Access::InOut) totals.insert(i);
    if (parameter.access == Access::In && is_float(parameter.element)) inputs.push_back(i);
  }
  std::vector<std::set<int>> all = {{}, totals};
  for (const int input : inputs) all.emplace_back(totals).insert(input);
  return all;
}

std::optional<Outcome> prove(Spreader& spreader, source::Callee callee, const Signature& signature, int dim,
                             const std::set<int>& sums) {
  std::vector<Spread> given;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    given.push_back(has_dim(parameter, dim)           ? Spread::Local
                    : sums.contains(i)                ? Spread::Sum
                    : parameter.access == Access::Out ? Spread::Zero
                                                      : Spread::Same);
  }
  std::optional<Outcome> outcome = spreader.outcome_of(callee, dim, given);
  if (!outcome) return std::nullopt;
  // What an `out` tensor held may show. So it must come with the spread that it ends in, which cannot be `Zero`.
  std::ranges::replace(outcome->parameters, Spread::Zero, Spread::Same);
  return spreader.outcome_of(callee, dim, outcome->parameters);
}

}  // namespace

std::vector<ShardingRule> sharding_rules(const source::Unit& unit, source::Callee callee) {
  const Signature signature = gradient::signature_of(unit, callee);
  Spreader spreader(unit);
  std::vector<ShardingRule> rules;
  for (int dim = 0; dim < std::ssize(signature.dims); ++dim) {
    if (std::ranges::none_of(signature.parameters, [&](const Parameter& each) { return has_dim(each, dim); })) continue;
    for (const std::set<int>& sums : sums_to_try(signature, dim)) {
      std::optional<Outcome> outcome = prove(spreader, callee, signature, dim, sums);
      if (!outcome) continue;
      rules.push_back({dim, std::move(*outcome)});
      break;
    }
  }
  return rules;
}

}  // namespace tkw::parallel
