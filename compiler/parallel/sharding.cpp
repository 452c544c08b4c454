#include "compiler/parallel/sharding.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/gradient/derivative.h"
#include "compiler/parallel/program_spread.h"

namespace tkw::parallel {
namespace {

bool has_sharded_axis(const Parameter& parameter, const Sharded& sharded) {
  return std::ranges::any_of(parameter.dims, [&](int dim) { return sharded.has(dim); });
}

/// The sets of tensors to try passing as sums, the smallest first: totals that the call adds to, and a bias.
std::vector<std::set<int>> sums_to_try(const Signature& signature, const Sharded& sharded) {
  std::set<int> totals;
  std::vector<int> inputs;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!parameter.is_tensor || has_sharded_axis(parameter, sharded)) continue;
    if (parameter.access == Access::InOut) totals.insert(i);
    if (parameter.access == Access::In && is_float(parameter.element)) inputs.push_back(i);
  }
  std::vector<std::set<int>> all = {{}, totals};
  for (const int input : inputs) all.emplace_back(totals).insert(input);
  return all;
}

std::optional<Outcome> prove(Spreader& spreader, source::Callee callee, const Signature& signature,
                             const Sharded& sharded, const std::set<int>& sums) {
  std::vector<Spread> given;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    const Parameter& parameter = signature.parameters[i];
    given.push_back(has_sharded_axis(parameter, sharded) ? Spread::Local
                    : sums.contains(i)                   ? Spread::Sum
                    : parameter.access == Access::Out    ? Spread::Zero
                                                         : Spread::Same);
  }
  std::optional<Outcome> outcome = spreader.outcome_of(callee, sharded, given);
  if (!outcome) return std::nullopt;
  // What an `out` tensor held may show. So it must come with the spread that it ends in, which cannot be `Zero`.
  std::ranges::replace(outcome->parameters, Spread::Zero, Spread::Same);
  return spreader.outcome_of(callee, sharded, outcome->parameters);
}

}  // namespace

std::vector<ShardingRule> sharding_rules(const source::Unit& unit, source::Callee callee) {
  const Signature signature = gradient::signature_of(unit, callee);
  Spreader spreader(unit);
  std::vector<ShardingRule> rules;
  const auto add_rule = [&](const Sharded& sharded) {
    for (const std::set<int>& sums : sums_to_try(signature, sharded)) {
      std::optional<Outcome> outcome = prove(spreader, callee, signature, sharded, sums);
      if (!outcome) continue;
      rules.push_back({sharded, std::move(*outcome)});
      return true;
    }
    return false;
  };
  std::set<int> dims;
  for (const Parameter& parameter : signature.parameters) dims.insert(parameter.dims.begin(), parameter.dims.end());
  std::vector<int> refused;
  for (const int dim : dims) {
    if (!add_rule({dim})) refused.push_back(dim);
  }
  // A subscript from positions to their groups leaves both without a rule of their own.
  for (const int dim : refused) {
    for (const int groups : refused) {
      if (groups != dim && add_rule({dim, groups})) break;
    }
  }
  return rules;
}

}  // namespace tkw::parallel
