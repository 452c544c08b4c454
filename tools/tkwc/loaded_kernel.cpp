#include "tools/tkwc/loaded_kernel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/driver/symbols.h"
#include "runtime/module/files.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/output.h"

namespace tkw::tool {
namespace {

size_t choose_kernel(const std::vector<std::string>& names, const sema::Input& input) {
  if (!input.kernel && names.size() == 1) return 0;
  const auto found = std::ranges::find(names, input.kernel.value_or(""));
  if (found != names.end()) return found - names.begin();
  throw Error(fmt::format("choose one of the kernels in '{}' with --kernel: {}", input.path, fmt::join(names, ", ")));
}

Compiled load_module(const Options& options) {
  const std::string& path = options.input.path;
  if (!options.input.defines.empty()) throw Error(fmt::format("-D does not apply to '{}', which is compiled", path));
  if (options.tuning) throw Error(fmt::format("--tuning does not apply to '{}', which is compiled", path));
  std::string text = read_file(path);
  std::shared_ptr<const Module> module;
  try {
    module = std::make_shared<Module>(std::move(text));
  } catch (const Error& fault) {
    throw Error(fmt::format("cannot load '{}': {}", path, fault.what()));
  }
  const Manifest& manifest = module->manifest();
  std::vector<std::string> names;
  for (const KernelManifest& kernel : manifest.kernels) names.push_back(kernel.signature.name);
  const Compiled own{module, &manifest.kernels[choose_kernel(names, options.input)]};
  if (!options.target || options.target == kAnyTarget || options.target == manifest.target) return own;
  if (const std::optional<Compiled> fallback = own.fallback()) return *fallback;
  throw Error(fmt::format("'{}' was compiled for {}, not {}", path, manifest.target, *options.target));
}

}  // namespace

LoadedKernel::LoadedKernel(const Options& options) : path_(options.input.path) {
  std::vector<std::string> outputs;
  for (const auto& [name, path] : options.outputs) outputs.push_back(path);
  if (path_.ends_with(".ptx")) {
    check_outputs(outputs, options, {});
    given_ = load_module(options);
    signature_ = given_.kernel->signature;
    return;
  }
  jit_ = std::make_unique<Jit>(Compilation(options.input),
                               JitOptions{.target = options.target, .code = options.code, .report = print_diagnostics});
  print_diagnostics(jit_->compilation().diagnostics());
  check_outputs(outputs, options, jit_->compilation().diagnostics().sources);
  std::vector<std::string> names;
  for (const ir::Kernel& kernel : jit_->compilation().kernels()) names.push_back(kernel.name);
  index_ = choose_kernel(names, options.input);
  signature_ = pinned_signature(source());
}

const ir::Kernel& LoadedKernel::source() const {
  if (!jit_) throw Error(fmt::format("the reference needs source, but '{}' is compiled", path_));
  return jit_->compilation().kernels()[index_];
}

Jit& LoadedKernel::jit() const {
  if (!jit_) throw Error(fmt::format("tuning needs source, but '{}' is compiled", path_));
  return *jit_;
}

Compiled LoadedKernel::compile(const Device& device, const Binding& binding) const {
  return jit_ ? jit_->compile(index_, device, binding) : given_.on(device);
}

}  // namespace tkw::tool
