#include "tools/tkwc/execute.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>

#include "compiler/reference/interpreter.h"
#include "compiler/solve/symbols.h"
#include "runtime/sim/simulator.h"
#include "tools/tkwc/messages.h"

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

Launch prepare(const LoadedKernel& loaded, const std::shared_ptr<Device>& device, std::span<const Argument> arguments,
               Symbols& symbols) {
  const Binding binding = bind_arguments(loaded.signature(), arguments);
  const Compiled compiled = loaded.compile(*device, binding);
  symbols = choose_variant(*compiled.kernel, binding).symbols;
  return compiled.prepare(device, binding);
}

void simulate(const LoadedKernel& loaded, Execution& execution, const Options& options) {
  sim::Statistics statistics;
  sim::Options sim_options{.seed = options.seed, .statistics = &statistics};
  if (isatty(STDERR_FILENO) != 0) sim_options.progress = show_progress;
  const Launch launch = prepare(loaded, sim::make_device(sim_options), execution.result.arguments(), execution.symbols);
  execution.seconds = seconds_of([&] { launch.run(); });
  if (options.statistics) print_statistics(statistics);
}

void run_on_gpu(const LoadedKernel& loaded, Execution& execution) {
  const std::shared_ptr<cuda::Gpu> gpu = cuda::Gpu::get(0);
  const cuda::Gpu::Scope scope(*gpu);
  const GpuWorkload copy(gpu, execution.result);
  const Launch launch = prepare(loaded, gpu, copy.arguments(), execution.symbols);
  execution.seconds = seconds_of([&] {
    launch.run();
    gpu->synchronise(nullptr);
  });
  copy.read(execution.result);
}

std::vector<int64_t> symbol_values(const ir::Kernel& kernel, const Binding& binding, const Symbols& chosen) {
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

}  // namespace

std::string title(const LoadedKernel& loaded, const Symbols& symbols) {
  std::vector<std::string> values;
  for (const auto& [name, value] : symbols) values.push_back(fmt::format("{}={}", name, value));
  const std::string& name = loaded.signature().name;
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

Execution interpret(const LoadedKernel& loaded, const Workload& workload, const Symbols& symbols) {
  const ir::Kernel& kernel = loaded.source();
  Execution execution{.result = workload};
  const Binding binding = bind_arguments(loaded.signature(), execution.result.arguments());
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
  for (const ir::SymbolId id : kernel.symbols.ids()) execution.symbols[kernel.symbols[id].name] = values[id.index];
  execution.seconds = seconds_of([&] { reference::run(kernel, values, binding.extents, arguments); });
  check_guards(loaded.signature(), workload, execution.result);
  return execution;
}

GpuWorkload::GpuWorkload(const std::shared_ptr<cuda::Gpu>& gpu, const Workload& workload)
    : arguments_(workload.scalars) {
  for (const auto& [index, tensor] : workload.tensors) {
    arguments_[index] = tensor.view_at(buffers_.try_emplace(index, gpu, tensor.bytes()).first->second.address());
  }
}

void GpuWorkload::read(Workload& workload) const {
  for (const auto& [index, buffer] : buffers_) buffer.read(workload.tensors.at(index).bytes());
}

}  // namespace tkw::tool
