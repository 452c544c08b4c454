// The C interface to the tuner.

#include <fmt/format.h>

#include "compiler/c/errors.h"
#include "compiler/tune/program_tuner.h"
#include "runtime/api/arguments.h"
#include "runtime/program/items.h"
#include "tkw/compiler.h"

struct tkw_tuning {
  tkw_tuning_summary summary{};
  std::vector<tkw_trial> trials;
  std::deque<std::string> strings;
};

namespace tkw::api {
namespace {

std::unique_ptr<tkw_tuning> describe(const tune::Tuning& tuning, const tune::TestBench& bench) {
  auto described = std::make_unique<tkw_tuning>();
  described->summary = {tuning.trials.size(), tuning.planned, tuning.best, tuning.complete ? 1 : 0,
                        bench.counts() ? 1 : 0};
  const auto keep = [&](std::string text) { return described->strings.emplace_back(std::move(text)).c_str(); };
  for (const tune::Trial& trial : tuning.trials)
    described->trials.push_back({keep(to_string(trial.settings)), trial.estimate, trial.cost, keep(trial.fault)});
  return described;
}

std::unique_ptr<tkw_tuning> tune_kernel(const tkw_kernel& called, const tkw_argument* arguments, size_t count,
                                        const tkw_tune_options& given) {
  const FormCall call = call_of_form(called, arguments, count);
  const tkw_kernel& kernel = call.kernel;
  if (!kernel.jit) {
    throw ArgumentError(fmt::format("{} was compiled ahead of time, so it cannot be tuned", kernel.signature.name));
  }
  if (!(given.seconds >= 0)) throw ArgumentError(fmt::format("the budget of {} seconds is no time", given.seconds));
  const std::vector<Binding> items = read_items(kernel, call.arguments);
  if (items.empty()) throw ArgumentError(fmt::format("{} cannot be tuned on empty lists", kernel.signature.name));
  const Binding& binding = program::largest_item(kernel.signature, items);
  const int place = common_place(kernel.signature, call.arguments);
  const std::unique_ptr<tune::TestBench> bench =
      place == kHost ? tune::simulator_bench() : tune::gpu_bench(place, given.stream);

  tune::Options options;
  if (given.seconds > 0) options.seconds = given.seconds;
  if (given.candidates > 0) options.candidates = given.candidates;
  if (given.record != nullptr) options.record = given.record;
  if (given.progress != nullptr) {
    options.progress = [&](const tune::Tuning& so_far) {
      return given.progress(given.context, describe(so_far, *bench).get()) == 0;
    };
  }
  // Launches are remembered with their code, which changes even if the search then fails.
  using Forget = std::unique_ptr<RecentLaunches, decltype([](RecentLaunches* recent) { recent->clear(); })>;
  const Forget of_call(&called.recent);
  const Forget of_form(&kernel.recent);
  Jit& jit = *static_cast<Jit*>(kernel.jit.get());
  const auto search = [&] {
    return kernel.program ? tune::tune_program(jit, *kernel.program, *bench, binding, options)
                          : tune::tune_kernel(jit, kernel.index, *bench, binding, options);
  };
  return describe(with_diagnostics(search), *bench);
}

}  // namespace
}  // namespace tkw::api

tkw_error* tkw_tune(const tkw_kernel* kernel, const tkw_argument* arguments, size_t count,
                    const tkw_tune_options* options, tkw_tuning** tuning) {
  using tkw::api::required;
  return tkw::api::guarded([&] {
    if (tuning != nullptr) *tuning = nullptr;
    auto result = tkw::api::tune_kernel(*required(kernel, "kernel"), arguments, count, tkw::api::read_options(options));
    if (tuning != nullptr) *tuning = result.release();
  });
}

const tkw_tuning_summary* tkw_tuning_get_summary(const tkw_tuning* tuning) { return &tuning->summary; }

const tkw_trial* tkw_tuning_trial(const tkw_tuning* tuning, size_t index) {
  return index < tuning->trials.size() ? &tuning->trials[index] : nullptr;
}

void tkw_tuning_free(tkw_tuning* tuning) { delete tuning; }
