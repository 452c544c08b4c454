// The C interface to the compiler.

#include "compiler/c/errors.h"
#include "compiler/driver/symbols.h"
#include "compiler/jit/programs.h"
#include "compiler/jit/steps.h"
#include "runtime/cuda/gpu.h"
#include "tkw/compiler.h"

namespace tkw::api {
namespace {

constexpr uint64_t kKnownFlags = TKW_COMPILE_AHEAD_OF_TIME | TKW_COMPILE_LINE_INFO | TKW_COMPILE_NO_CACHE;

void read_program_options(const tkw_compile_options& options, sema::Input& input) {
  for (size_t i = 0; i < options.define_count; ++i) {
    const tkw_define& define = required(options.defines, "defines")[i];
    input.defines[required(define.name, "a define's name")] = required(define.value, "a define's value");
  }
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

tkw_module* compile(sema::Input input, const tkw_compile_options* given) {
  const tkw_compile_options options = read_options(given);
  if ((options.flags & ~kKnownFlags) != 0) throw ArgumentError("the options set a flag that this version of TKW lacks");
  read_program_options(options, input);
  JitOptions jit_options{.code = {.line_info = (options.flags & TKW_COMPILE_LINE_INFO) != 0}};
  if (options.tuning != nullptr) jit_options.code.tuning = std::make_shared<Record>(read_record(options.tuning));
  if (options.target != nullptr) jit_options.target = options.target;
  if ((options.flags & TKW_COMPILE_NO_CACHE) == 0) jit_options.cache = DiskCache::from_environment(options.cache_dir);
  auto module = std::make_unique<tkw_module>();
  jit_options.report = [warnings = module->warnings](const Diagnostics& found) {
    warnings->add(found.render(), list_of(found));
  };
  with_diagnostics([&] {
    if ((options.flags & TKW_COMPILE_AHEAD_OF_TIME) != 0) {
      compile_ahead_of_time(*module, Compilation(input), jit_options);
    } else {
      compile_just_in_time(*module, Compilation(input), std::move(jit_options));
    }
  });
  return module.release();
}

}  // namespace
}  // namespace tkw::api

using tkw::api::guarded;
using tkw::api::required;

tkw_error* tkw_compile(const char* source, size_t size, const char* name, const tkw_compile_options* options,
                       tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    const std::string text(required(source, "source"), size);
    *module = tkw::api::compile({.path = name != nullptr ? name : "<source>", .text = text}, options);
  });
}

tkw_error* tkw_compile_file(const char* path, const tkw_compile_options* options, tkw_module** module) {
  return guarded([&] {
    *required(module, "module") = nullptr;
    *module = tkw::api::compile({.path = required(path, "path")}, options);
  });
}
