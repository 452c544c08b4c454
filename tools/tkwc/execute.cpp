#include "tools/tkwc/execute.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>
#include <random>

#include "compiler/reference/interpreter.h"
#include "compiler/solve/symbols.h"
#include "compiler/support/arithmetic.h"
#include "runtime/sim/simulator.h"
#include "tools/tkwc/items.h"
#include "tools/tkwc/messages.h"
#include "tools/tkwc/rerounding.h"

namespace tkw::tool {
namespace {

template <typename Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void show_progress(uint64_t done, uint64_t blocks, uint64_t instructions) {
  fmt::print(stderr, "\rsimulated {} of {} blocks, {} instructions{}", done, blocks, instructions,
             done == blocks ? "\n" : "");
}

void print_statistics(const sim::Statistics& counts) {
  const std::initializer_list<std::pair<const char*, uint64_t>> lines = {
      {"blocks", counts.blocks},
      {"instructions", counts.instructions},
      {"matrix instructions", counts.matrix_instructions},
      {"asynchronous copies", counts.async_copies},
      {"shared accesses", counts.shared_accesses},
      {"bank conflicts", counts.bank_conflicts},
      {"global accesses", counts.global_accesses},
      {"global sectors", counts.global_sectors}};
  for (const auto& [name, count] : lines) fmt::print("{}: {}\n", name, count);
}

/// Memory for temps, full of what shows that nothing has written it.
class HostMemory {
 public:
  explicit HostMemory(int64_t bytes) : bytes_(bytes + program::kAlignment, std::byte{program::kPoison}) {}

  uint64_t address() const { return round_up(reinterpret_cast<int64_t>(bytes_.data()), program::kAlignment); }

 private:
  std::vector<std::byte> bytes_;
};

/// The seed chooses which of the steps that may run side by side goes first.
void shuffle_independent(const program::Plan& plan, std::vector<Launch>& launches, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (size_t first = 0, next = 1; next < launches.size() && seed != 0; ++next) {
    if (plan.steps[next].neighbourhood.is_beside == 0) first = next;
    const size_t other = first + (random() % (next - first + 1));
    if (other != next) std::swap(launches[next], launches[other]);
  }
}

void simulate(const LoadedKernel& loaded, Execution& execution, const Options& options) {
  sim::Statistics statistics;
  sim::Options sim_options{.seed = options.seed, .statistics = &statistics};
  if (isatty(STDERR_FILENO) != 0) sim_options.progress = show_progress;
  const std::shared_ptr<Device> device = sim::make_device(sim_options);
  const program::Plan plan = loaded.plan(*device, bind_numbered(loaded.signature(), execution.result.arguments()));
  execution.symbols = symbols_of(loaded, plan, *device);
  const HostMemory workspace(plan.workspace_bytes);
  std::vector<Launch> launches = plan.launches(device, workspace.address());
  shuffle_independent(plan, launches, options.seed);
  execution.seconds = seconds_of([&] {
    for (const Launch& launch : launches) launch.run();
  });
  if (options.statistics) print_statistics(statistics);
}

void run_on_gpu(const LoadedKernel& loaded, Execution& execution) {
  const std::shared_ptr<cuda::Gpu> gpu = cuda::Gpu::get(0);
  const cuda::Gpu::Scope scope(*gpu);
  GpuWorkload copy(gpu, execution.result);
  const program::Plan plan = loaded.plan(*gpu, bind_numbered(loaded.signature(), copy.arguments()));
  execution.symbols = symbols_of(loaded, plan, *gpu);
  const std::vector<Launch> launches = copy.launches(plan);
  execution.seconds = seconds_of([&] {
    for (const Launch& launch : launches) launch.run();
    gpu->synchronise(nullptr);
  });
  copy.read(execution.result);
}

std::vector<int64_t> symbol_values(const ir::Kernel& kernel, const Binding& binding,
                                   const Symbols::value_type& chosen) {
  std::vector<int64_t> values;
  for (const ir::Symbol& symbol : kernel.symbols) {
    if (chosen.contains(symbol.name)) values.push_back(chosen.at(symbol.name));
  }
  if (std::ssize(values) == kernel.symbols.size()) return values;
  std::map<DimId, int64_t> extents;
  for (const DimId dim : kernel.dims.ids()) extents[dim] = binding.extents[dim.index];
  if (auto first = solve::first_symbols(kernel, extents)) return *first;
  throw Error(fmt::format("no values of the `tune` symbols of {} satisfy every `require`", kernel.name));
}

/// Gives the values that it took for the `tune` symbols.
Symbols::value_type interpret_stage(const ir::Kernel& kernel, const Binding& binding,
                                    const Symbols::value_type& symbols) {
  std::vector<reference::Argument> arguments;
  for (const Argument& argument : binding.arguments) {
    if (const auto* view = std::get_if<TensorView>(&argument)) {
      arguments.push_back({.data = reinterpret_cast<void*>(view->address),
                           .strides = {view->strides.begin(), view->strides.begin() + view->rank}});
    } else {
      arguments.push_back({.scalar = std::get<Number>(argument)});
    }
  }
  const std::vector<int64_t> values = symbol_values(kernel, binding, symbols);
  reference::run(kernel, values, binding.extents, arguments);
  Symbols::value_type taken;
  for (const ir::SymbolId id : kernel.symbols.ids()) taken[kernel.symbols[id].name] = values[id.index];
  return taken;
}

}  // namespace

Symbols symbols_of(const LoadedKernel& loaded, const program::Plan& plan, const Device& device) {
  Symbols symbols;
  if (loaded.signature().has_lists()) {
    symbols.resize(plan.expansion.stages.size());
    for (const program::Step& step : plan.steps) {
      for (const Binding& each : step.items) symbols[each.item] = choose_variant(*step.code.kernel, each).symbols;
    }
    return symbols;
  }
  for (const program::Stage& stage : plan.expansion.stages) {
    const program::Step step = loaded.first_step(stage, device);
    symbols.push_back(choose_variant(*step.code.kernel, step.binding).symbols);
  }
  return symbols;
}

std::string title(const LoadedKernel& loaded, const Symbols& symbols) {
  const std::string& name = loaded.signature().name;
  if (loaded.program()) return fmt::format("{} ({} stage{})", name, symbols.size(), symbols.size() == 1 ? "" : "s");
  std::vector<std::string> values;
  for (const auto& [symbol, value] : symbols[0]) values.push_back(fmt::format("{}={}", symbol, value));
  return values.empty() ? name : fmt::format("{} ({})", name, fmt::join(values, ", "));
}

std::string choose_device(const Options& options) {
  if (options.device == "cuda") cuda::driver();
  if (options.device != "auto") return options.device;
  if (!cuda::is_available()) {
    print_message("note", "running on sim, as there is no GPU");
    return "sim";
  }
  print_message("note", fmt::format("running on cuda ({})", cuda::Gpu::get(0)->name()));
  return "cuda";
}

Execution execute(const LoadedKernel& loaded, const Workload& workload, const std::string& device,
                  const Options& options) {
  if (device == "ref") return interpret(loaded, workload);
  Execution execution{.result = workload};
  device == "sim" ? simulate(loaded, execution, options) : run_on_gpu(loaded, execution);
  check_guards(loaded.signature(), workload, execution.result);
  return execution;
}

Execution interpret(const LoadedKernel& loaded, const Workload& workload, const Symbols& symbols,
                    std::optional<int64_t> dither) {
  Execution execution{.result = workload, .symbols = symbols};
  const program::Expansion expansion = loaded.expand(bind_numbered(loaded.signature(), execution.result.arguments()));
  // Each temp has memory of its own, so that this checks the layout of the workspace too.
  std::map<int, HostMemory> temps;
  const auto start = [&](int temp) {
    return temps.try_emplace(temp, expansion.temps[temp].bytes).first->second.address();
  };
  execution.symbols.resize(expansion.stages.size());
  execution.seconds = seconds_of([&] {
    for (size_t i = 0; i < expansion.stages.size(); ++i) {
      const program::Stage& stage = expansion.stages[i];
      const ir::Kernel& source = loaded.source(stage);
      const std::optional<ir::Kernel> dithered =
          dither ? std::optional(with_dithered_roundings(source, *dither)) : std::nullopt;
      execution.symbols[i] = interpret_stage(dithered ? *dithered : source, expansion.relocate(stage.binding, start),
                                             execution.symbols[i]);
    }
  });
  check_guards(loaded.signature(), workload, execution.result);
  return execution;
}

GpuWorkload::GpuWorkload(const std::shared_ptr<cuda::Gpu>& gpu, const Workload& workload)
    : gpu_(gpu), arguments_(workload.scalars) {
  for (const auto& [index, tensor] : workload.tensors) {
    arguments_[index] = tensor.view_at(buffers_.try_emplace(index, gpu, tensor.bytes()).first->second.address());
  }
}

std::vector<Launch> GpuWorkload::launches(const program::Plan& plan) {
  if (plan.workspace_bytes > 0)
    workspace_.emplace(gpu_, std::vector(plan.workspace_bytes, std::byte{program::kPoison}));
  return plan.launches(gpu_, workspace_ ? workspace_->address() : 0);
}

void GpuWorkload::read(Workload& workload) const {
  for (const auto& [index, buffer] : buffers_) buffer.read(workload.tensors.at(index).bytes());
}

}  // namespace tkw::tool
