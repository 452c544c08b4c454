// The C interface to batches and shards.

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/c/errors.h"
#include "compiler/c/origin.h"
#include "compiler/driver/subject.h"
#include "compiler/parallel/batching.h"
#include "compiler/parallel/scalars.h"
#include "compiler/parallel/sharding.h"
#include "compiler/support/deep_stack.h"

struct tkw_sharding {
  std::vector<tkw_sharding_rule> rules;
  std::deque<std::string> names;
  std::deque<std::vector<tkw_placement>> placements;
};

namespace tkw::api {
namespace {

std::set<int> parameters_named(const Signature& signature, const char* list) {
  std::set<int> numbers;
  for (const std::string& name : names_in(list).value_or(std::vector<std::string>())) {
    const auto found = std::ranges::find(signature.parameters, name, &Parameter::name);
    if (found == signature.parameters.end())
      throw ArgumentError(fmt::format("{} has no parameter '{}'", signature.name, name));
    numbers.insert(static_cast<int>(found - signature.parameters.begin()));
  }
  return numbers;
}

/// `what` is as in "be batched".
const tkw_kernel& without_lists(const tkw_kernel& kernel, std::string_view what) {
  if (!kernel.signature.has_lists()) return kernel;
  throw ArgumentError(fmt::format("{} takes lists, so it cannot {}", kernel.signature.name, what));
}

using Rewrite = source::Callee (*)(source::Unit&, source::Callee, const std::set<int>&);

/// `what` is the kernel that `rewrite` gives, as in "a batch".
tkw_module* rewritten(const tkw_kernel& kernel, Rewrite rewrite, const char* names, const std::string& what) {
  Origin origin = origin_of(kernel, what);
  const std::set<int> parameters = parameters_named(kernel.signature, names);
  Subject subject = with_diagnostics([&] { return check_subject(origin.input); });
  std::string text;
  run_with_stack(kRewritingStackBytes, [&] {
    const source::Callee made = rewrite(subject.unit, subject.callee, parameters);
    text = source::print(subject.unit.only({made}));
  });
  origin.options.code.tuning = nullptr;
  const std::string name = origin.input.kernel.value();
  return compile({{.path = fmt::format("<{} for {}>", name, what), .text = std::move(text), .kernel = name},
                  std::move(origin.options)});
}

tkw_placement placement_of(parallel::Spread spread) {
  switch (spread) {
    case parallel::Spread::Local: return TKW_SHARDED;
    case parallel::Spread::Sum: return TKW_PARTIAL_SUM;
    case parallel::Spread::Max: return TKW_PARTIAL_MAX;
    case parallel::Spread::Min: return TKW_PARTIAL_MIN;
    default: return TKW_REPLICATED;
  }
}

tkw_sharding* sharding_of(const tkw_kernel& kernel) {
  const Subject subject = with_diagnostics([&] { return check_subject(origin_of(kernel, "sharding").input); });
  std::vector<parallel::ShardingRule> rules;
  run_with_stack(kRewritingStackBytes, [&] { rules = parallel::sharding_rules(subject.unit, subject.callee); });
  auto sharding = std::make_unique<tkw_sharding>();
  const auto name_of = [&](std::optional<int> dim) {
    return dim ? sharding->names.emplace_back(kernel.signature.dims[*dim].name).c_str() : nullptr;
  };
  for (const parallel::ShardingRule& rule : rules) {
    std::vector<tkw_placement>& placements = sharding->placements.emplace_back();
    std::ranges::transform(rule.outcome.parameters, std::back_inserter(placements), placement_of);
    sharding->rules.push_back({name_of(rule.sharded.dim), rule.outcome.unit, placements.data(),
                               name_of(rule.sharded.groups), rule.outcome.group_size});
  }
  return sharding.release();
}

}  // namespace
}  // namespace tkw::api

using tkw::api::guarded;
using tkw::api::required;

tkw_error* tkw_batch(const tkw_kernel* kernel, const char* tensors, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    *module = tkw::api::rewritten(tkw::api::without_lists(*required(kernel, "kernel"), "be batched"),
                                  tkw::parallel::batched, tensors, "a batch");
  });
}

tkw_error* tkw_scalars_in_memory(const tkw_kernel* kernel, const char* scalars, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    *module = tkw::api::rewritten(*required(kernel, "kernel"), tkw::parallel::with_scalars_in_memory, scalars,
                                  "a scalar in memory");
  });
}

tkw_error* tkw_find_sharding(const tkw_kernel* kernel, tkw_sharding** sharding) {
  return guarded([&] {
    *required(sharding, "sharding") = nullptr;
    *sharding = tkw::api::sharding_of(tkw::api::without_lists(*required(kernel, "kernel"), "be sharded"));
  });
}

const tkw_sharding_rule* tkw_sharding_get_rule(const tkw_sharding* sharding, size_t index) {
  return index < sharding->rules.size() ? &sharding->rules[index] : nullptr;
}

void tkw_sharding_free(tkw_sharding* sharding) { delete sharding; }
