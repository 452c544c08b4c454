#include "tools/tkwc/loaded_kernel.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/driver/symbols.h"
#include "compiler/jit/steps.h"
#include "runtime/module/files.h"
#include "runtime/module/forms.h"
#include "runtime/program/items.h"
#include "tools/tkwc/commands.h"
#include "tools/tkwc/items.h"
#include "tools/tkwc/output.h"

namespace tkw::tool {
namespace {

/// `run` leaves out the optional tensors that its command line does not name. The other commands make data for all.
std::string form_to_launch(const Signature& full, const Options& options) {
  std::vector<std::string> absent;
  for (const Parameter& each : full.parameters) {
    const bool is_given = is_named(options.inputs, each) || is_named(options.outputs, each);
    if (each.optional && options.command == Command::Run && !is_given) absent.push_back(each.name);
  }
  return form_name(full.name, absent);
}

/// An index into `kernels`, followed by `programs`.
size_t choose(std::vector<Signature> kernels, const std::vector<program::Callable>& programs, const Options& options) {
  std::vector<Signature> all = std::move(kernels);
  for (const program::Callable& program : programs) all.push_back(program.definition().signature);
  std::vector<std::string> names;
  for (const Signature& each : all) {
    if (!is_form(each.name)) names.push_back(each.name);
  }
  const program::Callable* main = main_program(programs);
  const std::string name = options.input.kernel.value_or(main != nullptr     ? main->definition().signature.name
                                                         : names.size() == 1 ? names[0]
                                                                             : "");
  auto found = std::ranges::find(all, name, &Signature::name);
  if (found != all.end()) found = std::ranges::find(all, form_to_launch(*found, options), &Signature::name);
  if (found != all.end()) return found - all.begin();
  throw Error(
      fmt::format("choose one of the kernels in '{}' with --kernel: {}", options.input.path, fmt::join(names, ", ")));
}

std::shared_ptr<const Module> read_module(const std::string& path) {
  std::string text = read_file(path);
  try {
    return std::make_shared<Module>(std::move(text));
  } catch (const Error& fault) {
    throw Error(fmt::format("cannot load '{}': {}", path, fault.what()));
  }
}

Compiled for_target(const Compiled& own, const std::optional<std::string>& target, const std::string& path) {
  const std::string& compiled_for = own.module->manifest().target;
  if (!target || target == kAnyTarget || target == compiled_for) return own;
  for (std::optional<Compiled> next = own.fallback(); next; next = next->fallback()) {
    if (next->module->manifest().target == target || !next->module->fallback()) return *next;
  }
  throw Error(fmt::format("'{}' was compiled for {}, not {}", path, compiled_for, *target));
}

std::vector<std::string> output_paths(const Options& options) {
  std::vector<std::string> paths;
  for (const auto& [name, path] : options.outputs) paths.push_back(path);
  return paths;
}

}  // namespace

const program::Callable* main_program(const std::vector<program::Callable>& programs) {
  const auto is_uncalled = [](const program::Callable& program) {
    return !is_form(program.definition().signature.name) &&
           std::ranges::none_of(program.library->programs, [&](const auto& other) {
             return !other->is_exported && other->signature.name == program.definition().signature.name;
           });
  };
  return std::ranges::count_if(programs, is_uncalled) == 1 ? &*std::ranges::find_if(programs, is_uncalled) : nullptr;
}

LoadedKernel::LoadedKernel(const Options& options) : path_(options.input.path) {
  path_.ends_with(".ptx") ? load_module(options) : load_source(options);
  if (!program_) return;
  signature_ = program_->definition().signature;
  compile_ = program_->compile;
}

void LoadedKernel::load_module(const Options& options) {
  check_outputs(output_paths(options), options, {});
  if (!options.input.defines.empty()) throw Error(fmt::format("-D does not apply to '{}', which is compiled", path_));
  if (options.tuning) throw Error(fmt::format("--tuning does not apply to '{}', which is compiled", path_));
  const std::shared_ptr<const Module> module = read_module(path_);
  std::vector<const KernelManifest*> kernels;
  std::vector<Signature> signatures;
  for (const KernelManifest& kernel : module->manifest().kernels) {
    if (!kernel.stage) signatures.push_back(kernels.emplace_back(&kernel)->signature);
  }
  const std::vector<program::Callable> programs = program::callables_of(module);
  if (const size_t chosen = choose(signatures, programs, options); chosen < kernels.size()) {
    compile_ = program::compile_as(for_target({module, kernels[chosen]}, options.target, path_));
    signature_ = kernels[chosen]->signature;
  } else {
    program_ = programs[chosen - kernels.size()];
    program_->compile = [own = program_->compile, target = options.target, path = path_](
                            const program::Stage& stage, program::Expansion& expansion, const Device& device) {
      std::vector<program::Step> steps = own(stage, expansion, device);
      if (device.capability() == 0) steps[0].code = for_target(steps[0].code, target, path);
      return steps;
    };
  }
}

void LoadedKernel::load_source(const Options& options) {
  jit_ = std::make_shared<Jit>(Compilation(options.input),
                               JitOptions{.target = options.target, .code = options.code, .report = print_diagnostics});
  const Compilation& compilation = jit_->compilation();
  print_diagnostics(compilation.diagnostics());
  check_outputs(output_paths(options), options, compilation.diagnostics().sources);
  std::vector<Signature> signatures;
  for (const ir::Kernel& kernel : compilation.own_kernels()) signatures.push_back(pinned_signature(kernel));
  const std::vector<program::Callable> programs = callables_of(jit_);
  index_ = choose(signatures, programs, options);
  if (index_ < signatures.size()) {
    signature_ = signatures[index_];
    compile_ = compile_with(jit_, index_);
  } else {
    program_ = programs[index_ - signatures.size()];
  }
}

Jit& LoadedKernel::jit() const {
  if (!jit_) throw Error(fmt::format("tuning needs source, but '{}' is compiled", path_));
  return *jit_;
}

program::Expansion LoadedKernel::expand(const std::vector<Binding>& items) const {
  if (program_) return program::expand(*program_->library, program_->program, items[0]);
  program::Expansion expansion;
  for (const Binding& item : items) expansion.stages.push_back({.binding = item});
  return expansion;
}

program::Plan LoadedKernel::plan(const Device& device, const std::vector<Binding>& items) const {
  return program_ ? make_plan(*program_, device, items[0]) : program::plan_items(compile_, signature_, device, items);
}

program::Step LoadedKernel::first_step(const program::Stage& stage, const Device& device) const {
  program::Expansion scratch;
  const std::vector<program::Step> steps = compile_(stage, scratch, device);
  return *std::ranges::find(steps, false, &program::Step::is_copy);
}

const ir::Kernel& LoadedKernel::source(const program::Stage& stage) const {
  if (!jit_) throw Error(fmt::format("the reference needs source, but '{}' is compiled", path_));
  return jit_->compilation().kernels()[program_ ? jit_->compilation().index_of_stage(stage.kernel) : index_];
}

}  // namespace tkw::tool
