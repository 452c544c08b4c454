#include <fmt/format.h>

#include <chrono>
#include <csignal>
#include <filesystem>

#include "compiler/tune/program_tuner.h"
#include "runtime/program/items.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/execute.h"
#include "tools/tkwc/items.h"

namespace tkw::tool {
namespace {

volatile std::sig_atomic_t interruption = 0;

/// The first signal ends the search, and a second the process.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { interruption = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

std::string record_path(const Options& options) {
  if (options.output == "-") throw Error("a tuning record is a file, so it cannot go to standard output");
  const auto beside = std::filesystem::path(options.input.path).filename().replace_extension("tuning.json");
  return options.output.value_or(options.tuning.value_or(beside));
}

std::string describe_cost(const tune::Trial& trial, const tune::TestBench& bench) {
  return bench.counts() ? fmt::format("{:.0f} instructions", trial.cost) : fmt::format("{:.2f} us", trial.cost * 1e6);
}

void show_trial(const tune::Tuning& tuning, const tune::TestBench& bench) {
  const tune::Trial& trial = tuning.trials.back();
  const std::string outcome = trial.fault.empty() ? describe_cost(trial, bench) : "left out: " + trial.fault;
  const char* note = tuning.trials.size() == 1 ? ", untuned" : tuning.best + 1 == tuning.trials.size() ? ", best" : "";
  print_message("note", fmt::format("[{}/{}] {}: {} (estimated {:.2f} us){}", tuning.trials.size(), tuning.planned,
                                    trial.settings.empty() ? "the model's choices" : to_string(trial.settings), outcome,
                                    trial.estimate * 1e6, note));
}

}  // namespace

void tune_kernel(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const std::string path = record_path(options);
  const LoadedKernel loaded(options);
  Jit& jit = loaded.jit();
  read_record_if_any(path);
  const std::string device = choose_device(options);
  if (device == "ref") throw Error("the reference interpreter has no code to tune");
  const Workload workload = make_workload(loaded.signature(), options);
  const std::unique_ptr<tune::TestBench> bench =
      device == "cuda" ? tune::gpu_bench(0, nullptr) : tune::simulator_bench();
  std::optional<GpuWorkload> on_gpu;
  if (device == "cuda") on_gpu.emplace(cuda::Gpu::get(0), workload);
  if (bench->counts()) print_message("note", "sim counts instructions, which says nothing of a GPU's time");

  catch_interruptions();
  const auto progress = [&](const tune::Tuning& so_far) {
    show_trial(so_far, *bench);
    return interruption == 0;
  };
  const Binding binding = program::largest_item(
      loaded.signature(), bind_numbered(loaded.signature(), on_gpu ? on_gpu->arguments() : workload.arguments()));
  const tune::Options search{options.budget, options.candidates, path, progress};
  const tune::Tuning tuning = loaded.program() ? tune::tune_program(jit, *loaded.program(), *bench, binding, search)
                                               : tune::tune_kernel(jit, loaded.index(), *bench, binding, search);

  const tune::Trial& best = tuning.trials[tuning.best];
  const char* ending = interruption != 0 ? "interrupted after " : tuning.complete ? "" : "out of time after ";
  fmt::print("{} on {}: {} takes {}, against {} untuned\n{}{} trials in {:.1f} s; the record is {}\n",
             loaded.signature().name, name_of(*bench->device()),
             best.settings.empty() ? "the untuned choice" : to_string(best.settings), describe_cost(best, *bench),
             describe_cost(tuning.trials[0], *bench), ending, tuning.trials.size(),
             std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), path);
  std::fflush(stdout);
  if (interruption != 0) std::raise(interruption);
}

}  // namespace tkw::tool
