#include "runtime/sim/simulator.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <utility>

#include "runtime/sim/instructions/decode.h"
#include "runtime/sim/machine/grid.h"
#include "runtime/sim/machine/tensor_map.h"
#include "runtime/sim/text.h"

namespace tkw::sim {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxClusterSize = 16;

/// A device's options, with callbacks and statistics made safe for concurrent launches.
class Host {
 public:
  explicit Host(Options options) : options_(std::move(options)) {}

  Options options() {
    Options guarded{.seed = options_.seed, .threads = options_.threads};
    guarded.print = [this](std::string_view output) {
      const std::lock_guard lock(mutex_);
      if (options_.print) return options_.print(output);
      std::fwrite(output.data(), 1, output.size(), stdout);
      std::fflush(stdout);
    };
    if (!options_.progress) return guarded;
    guarded.progress = [this](uint64_t done, uint64_t blocks, uint64_t instructions) {
      const std::lock_guard lock(mutex_);
      options_.progress(done, blocks, instructions);
    };
    return guarded;
  }

  void add(const Statistics& statistics) {
    const std::lock_guard lock(mutex_);
    if (options_.statistics != nullptr) *options_.statistics += statistics;
  }

 private:
  Options options_;
  std::mutex mutex_;
};

int max_shared_bytes(int architecture) {
  return (architecture >= 90 && architecture < 120 ? 227 : architecture == 80 ? 163 : 99) * 1024;
}

void check_shape(const Kernel& kernel, const LaunchShape& shape) {
  const Entry& entry = *kernel.entry;
  const auto require = [&](int64_t value, int64_t least, int64_t most, std::string_view what) {
    if (value >= least && value <= most) return;
    throw Fault(FaultKind::Illegal, text("cannot launch '{}' with {} {}: it takes {}", entry.name, value, what,
                                         least == most ? text("{}", most) : text("{} to {}", least, most)));
  };
  const int architecture = kernel.module->architecture;
  require(shape.threads, 1, entry.max_threads != 0 ? std::min(entry.max_threads, kMaxThreads) : kMaxThreads, "threads");
  if (entry.required_threads != 0) require(shape.threads, entry.required_threads, entry.required_threads, "threads");
  require(shape.cluster_size, 1, architecture >= 90 ? kMaxClusterSize : 1, "blocks in a cluster");
  if (entry.required_cluster != 0) {
    require(shape.cluster_size, entry.required_cluster, entry.required_cluster, "blocks in a cluster");
  }
  if (kernel.tensor_blocks == 2 && shape.cluster_size % 2 != 0)
    throw Fault(FaultKind::Illegal,
                text("cannot launch '{}' in clusters of {}: it needs pairs of blocks", entry.name, shape.cluster_size));
  const int64_t static_bytes = kernel.dynamic_shared_address - kFirstSharedAddress;
  require(shape.shared_bytes, 0, max_shared_bytes(architecture) - static_bytes, "bytes of dynamic shared memory");
}

class SimulatedFunction final : public Function {
 public:
  SimulatedFunction(Host& host, const ModuleData& data, Kernel kernel, const LaunchShape& shape)
      : host_(host), data_(data), kernel_(std::move(kernel)), shape_(shape) {
    check_shape(kernel_, shape_);
  }

  int resident_clusters() const override { return sim::resident_clusters(shape_); }

  void launch(uint32_t blocks, std::span<void*> arguments, std::span<const TensorRegion> tensors,
              void* /*stream*/) const override {
    if (blocks == 0 || blocks > INT32_MAX || blocks % shape_.cluster_size != 0) {
      throw Fault(FaultKind::Illegal, text("cannot launch '{}' with {} blocks in clusters of {}", kernel_.entry->name,
                                           blocks, shape_.cluster_size));
    }
    const Options options = host_.options();
    Launch launch{.kernel = kernel_,
                  .data = data_,
                  .shape = shape_,
                  .blocks = blocks,
                  .seed = options.seed,
                  .parameters = pack(arguments),
                  .print = options.print,
                  .global = GlobalMemory(with_variables(tensors))};
    host_.add(run_grid(launch, options));
  }

 private:
  std::vector<std::byte> pack(std::span<void*> arguments) const {
    const std::vector<Variable>& parameters = kernel_.entry->parameters;
    if (arguments.size() != parameters.size()) {
      throw Fault(FaultKind::Illegal,
                  text("'{}' takes {} parameters, not {}", kernel_.entry->name, parameters.size(), arguments.size()));
    }
    std::vector<std::byte> bytes(kernel_.parameter_bytes);
    for (size_t i = 0; i < parameters.size(); ++i) {
      std::memcpy(bytes.data() + kernel_.parameter_offsets[i], arguments[i], parameters[i].bytes);
    }
    return bytes;
  }

  std::vector<TensorRegion> with_variables(std::span<const TensorRegion> tensors) const {
    std::vector<TensorRegion> regions(tensors.begin(), tensors.end());
    const std::vector<Variable>& variables = kernel_.module->variables;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (variables[i].space != Space::Global) continue;
      regions.push_back({.name = std::string(variables[i].name),
                         .address = reinterpret_cast<uint64_t>(data_.base + data_.offsets[i]),
                         .element_bits = 8,
                         .extents = {static_cast<int64_t>(variables[i].bytes)},
                         .strides = {1},
                         .writable = true});
    }
    return regions;
  }

  Host& host_;
  const ModuleData& data_;
  Kernel kernel_;
  LaunchShape shape_;
};

class SimulatedProgram final : public Program {
 public:
  SimulatedProgram(std::shared_ptr<Host> host, std::string_view ptx)
      : host_(std::move(host)), ptx_(ptx), module_(parse_module(ptx_)), data_(allocate_variables(module_)) {}

  std::unique_ptr<Function> function(const std::string& name, const LaunchShape& shape) override {
    const auto entry = std::ranges::find(module_.entries, name, &Entry::name);
    if (entry == module_.entries.end()) throw Error(text("the module has no entry '{}'", name));
    return std::make_unique<SimulatedFunction>(*host_, data_, decode_entry(module_, data_, *entry), shape);
  }

 private:
  std::shared_ptr<Host> host_;
  std::string ptx_;
  Module module_;
  ModuleData data_;
};

class Simulator final : public Device {
 public:
  explicit Simulator(Options options) : host_(std::make_shared<Host>(std::move(options))) {}

  bool checks_accesses() const override { return true; }
  std::unique_ptr<Program> load(std::string_view ptx) override {
    return std::make_unique<SimulatedProgram>(host_, ptx);
  }
  TensorMap encode(const TensorMapShape& shape) const override { return encode_tensor_map(shape); }

 private:
  std::shared_ptr<Host> host_;
};

}  // namespace

Statistics& Statistics::operator+=(const Statistics& other) {
  blocks += other.blocks;
  instructions += other.instructions;
  matrix_instructions += other.matrix_instructions;
  async_copies += other.async_copies;
  shared_accesses += other.shared_accesses;
  bank_conflicts += other.bank_conflicts;
  global_accesses += other.global_accesses;
  global_sectors += other.global_sectors;
  return *this;
}

std::unique_ptr<Device> make_device(Options options) { return std::make_unique<Simulator>(std::move(options)); }

}  // namespace tkw::sim
