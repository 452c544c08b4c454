// The C interface to the compiler.

#include <sstream>

#include "compiler/c/errors.h"
#include "compiler/c/origin.h"
#include "compiler/driver/gradient_source.h"
#include "compiler/driver/symbols.h"
#include "compiler/jit/programs.h"
#include "compiler/jit/steps.h"
#include "runtime/cuda/gpu.h"
#include "runtime/module/forms.h"
#include "tkw/compiler.h"

namespace tkw::api {
namespace {

constexpr uint64_t kKnownFlags = TKW_COMPILE_AHEAD_OF_TIME | TKW_COMPILE_LINE_INFO | TKW_COMPILE_NO_CACHE;
constexpr const char* kUnknownFlag = "the options set a flag that this version of TKW lacks";

void read_program_options(const tkw_compile_options& options, sema::Input& input) {
  add_defines(input, options.defines, options.define_count);
  for (size_t i = 0; i < options.import_dir_count; ++i) {
    input.import_dirs.emplace_back(required(required(options.import_dirs, "import_dirs")[i], "an import folder"));
  }
  if (options.kernel != nullptr) input.kernel = options.kernel;
}

void compile_ahead_of_time(tkw_module& module, const Compilation& compilation, const JitOptions& options) {
  CodeOptions code_options = options.code;
  choose_target(code_options, options.target, cuda::present_capability);
  Code code = compilation.generate(code_options);
  options.report(compilation.diagnostics());
  options.report(code.diagnostics);
  add_kernels(module, std::move(code.text));
}

/// Its errors keep their diagnostics.
program::Compile reporting(program::Compile compile) {
  return
      [compile = std::move(compile)](const program::Stage& stage, program::Expansion& expansion, const Device& device) {
        return with_diagnostics([&] { return compile(stage, expansion, device); });
      };
}

void compile_just_in_time(tkw_module& module, Compilation compilation, JitOptions options) {
  options.report(compilation.diagnostics());
  const auto jit = std::make_shared<Jit>(std::move(compilation), std::move(options));
  for (const ir::Kernel& kernel : jit->compilation().own_kernels()) {
    const size_t index = module.kernels.size();
    add_kernel(module, pinned_signature(kernel), reporting(compile_with(jit, index)));
    module.kernels.back().jit = jit;
    module.kernels.back().index = index;
  }
  for (program::Callable& callable : callables_of(jit)) {
    callable.compile = reporting(std::move(callable.compile));
    add_program(module, std::move(callable));
    module.kernels.back().jit = jit;
  }
}

tkw_module* compile_input(sema::Input input, const tkw_compile_options* given) {
  const tkw_compile_options options = read_options(given);
  if ((options.flags & ~kKnownFlags) != 0) throw ArgumentError(kUnknownFlag);
  read_program_options(options, input);
  JitOptions jit_options{.code = {.line_info = (options.flags & TKW_COMPILE_LINE_INFO) != 0}};
  if (options.tuning != nullptr) jit_options.code.tuning = std::make_shared<Record>(read_record(options.tuning));
  if (options.target != nullptr) jit_options.target = options.target;
  if ((options.flags & TKW_COMPILE_NO_CACHE) == 0) jit_options.cache = DiskCache::from_environment(options.cache_dir);
  return compile({std::move(input), std::move(jit_options)}, (options.flags & TKW_COMPILE_AHEAD_OF_TIME) != 0);
}

tkw_module* differentiate(const tkw_kernel& kernel, const tkw_gradient_options& given) {
  if ((given.flags & ~uint64_t{TKW_GRADIENT_FORWARD_MODE | TKW_GRADIENT_DETERMINISTIC}) != 0)
    throw ArgumentError(kUnknownFlag);
  const std::string& name = kernel.signature.name;
  Origin origin = origin_of(kernel, "a derivative");
  const GradientOptions options{names_in(given.wrt), names_in(given.of), (given.flags & TKW_GRADIENT_FORWARD_MODE) != 0,
                                (given.flags & TKW_GRADIENT_DETERMINISTIC) != 0, names_in(given.same)};
  std::string text = with_diagnostics([&] { return gradient_source(origin.input, options).text; });
  return compile({{.path = "<derivative of " + name + ">", .text = std::move(text)}, std::move(origin.options)});
}

}  // namespace

tkw_module* compile(Origin origin, bool is_ahead_of_time) {
  auto module = std::make_unique<tkw_module>();
  JitOptions options = origin.options;
  options.report = [warnings = module->warnings](const Diagnostics& found) {
    warnings->add(found.render(), list_of(found));
  };
  with_diagnostics([&] {
    Compilation compilation(origin.input);
    const Sources& sources = compilation.diagnostics().sources;
    for (const FileId file : sources.ids()) origin.input.files.emplace(sources.path(file), sources.text(file));
    if (is_ahead_of_time) {
      compile_ahead_of_time(*module, compilation, options);
    } else {
      compile_just_in_time(*module, std::move(compilation), std::move(options));
    }
  });
  const auto shared = std::make_shared<const Origin>(std::move(origin));
  for (tkw_kernel& kernel : module->kernels) kernel.origin = shared;
  return module.release();
}

Origin origin_of(const tkw_kernel& kernel, const std::string& wanted) {
  const std::string& name = kernel.signature.name;
  if (!kernel.origin) throw ArgumentError(name + " was loaded as compiled code, and " + wanted + " needs its source");
  Origin origin = *static_cast<const Origin*>(kernel.origin.get());
  origin.input.kernel = plain_name(name);
  for (const std::string& tensor : absent_from(name)) origin.input.defines[tensor] = "none";
  return origin;
}

void add_defines(sema::Input& input, const tkw_define* defines, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const tkw_define& define = required(defines, "defines")[i];
    input.defines[required(define.name, "a define's name")] = required(define.value, "a define's value");
  }
}

std::optional<std::vector<std::string>> names_in(const char* list) {
  if (list == nullptr) return std::nullopt;
  std::vector<std::string> names;
  std::istringstream stream(list);
  for (std::string name; std::getline(stream, name, ',');) names.push_back(name);
  return names;
}

}  // namespace tkw::api

using tkw::api::guarded;
using tkw::api::required;

tkw_error* tkw_compile(const char* source, size_t size, const char* name, const tkw_compile_options* options,
                       tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    const std::string text(required(source, "source"), size);
    *module = tkw::api::compile_input({.path = name != nullptr ? name : "<source>", .text = text}, options);
  });
}

tkw_error* tkw_compile_file(const char* path, const tkw_compile_options* options, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    *module = tkw::api::compile_input({.path = required(path, "path")}, options);
  });
}

tkw_error* tkw_differentiate(const tkw_kernel* kernel, const tkw_gradient_options* options, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    *module = tkw::api::differentiate(*required(kernel, "kernel"), tkw::api::read_options(options));
  });
}
